//! The reads of a diagnosis, coarse to fine: the region, every function, then a few moments.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use aws_sdk_cloudwatch::types::DimensionFilter;

use super::inspection::{BilledReads, Inspection};
use super::metrics::{
    ASYNC_EVENTS, CLAIMED, CONCURRENCY, DURATION, ERRORS, Grid, INVOCATIONS, LOOPS, THROTTLES,
};
use super::paging::list;
use crate::aws::own_call::send;
use crate::aws::target::ANY_RESOURCE;
use crate::diagnose::analysis::episodes::{self, MAX_ANALYSED_PERIODS};
use crate::diagnose::limits::Limits;
use crate::diagnose::report::{Episode, Report, Status, Wall};
use crate::diagnose::series::{max, sum};
use crate::diagnose::window::{Usage, Window};
use crate::sync::lock;

/// How many episodes are explained, and how many functions are read for each.
const MAX_EPISODES: usize = 5;
const MAX_FUNCTIONS: usize = 500;

/// The periods of a window before its episode begins.
const BASELINE_PERIODS: usize = 30;

/// With no more points in a series, the 500 series of a request fit one page.
const COARSE_POINTS: usize = 200;

impl Inspection<'_> {
    pub(super) async fn diagnose(self, since: SystemTime, until: SystemTime) -> Report {
        let now = self.aws.config.time_source().unwrap_or_default().now();
        // What begins with the span is compared with the time before it.
        let lead =
            Duration::from_secs(Grid::finest(since, until, now).period * BASELINE_PERIODS as u64);
        let grid = Grid::finest(since.checked_sub(lead).unwrap_or(since), until, now);
        let first = (0..grid.len).find(|index| grid.time(index + 1) > since).unwrap_or(grid.len);
        let mut overview = Window::new(grid.time(0), Duration::from_secs(grid.period));
        if grid.len > 0 {
            let metrics = [THROTTLES, CONCURRENCY, CLAIMED, INVOCATIONS, ERRORS];
            overview.region = self.usage("the region", grid, &[None], &metrics).await.remove(0);
        }
        let region = &overview.region;
        let in_span = |runs: Vec<Range<usize>>| {
            Vec::from_iter(runs.into_iter().filter(|run| run.end > first))
        };
        let throttling = in_span(episodes::throttling(region));
        let peak = episodes::peak(&region.slice(first..grid.len)).map(|index| first + index);
        if peak.is_none() && self.gaps().is_empty() {
            self.record_gap("ConcurrentExecutions", "has no data for this region and span");
        }
        let mut moments: Vec<_> = throttling.iter().take(MAX_EPISODES).cloned().collect();
        if moments.is_empty() {
            moments.extend(in_span(episodes::error_surges(region)).into_iter().next());
        }
        let is_analysed = |peak: &usize| {
            moments.iter().any(|run| run.contains(peak) && *peak < run.start + MAX_ANALYSED_PERIODS)
        };
        moments.extend(peak.filter(|peak| !is_analysed(peak)).map(|peak| peak..peak + 1));

        let mut limits = self.quota().await;
        let names = if moments.is_empty() { Vec::new() } else { self.function_names().await };
        let windows = self.windows(grid, region, &names, &moments, &mut limits).await;
        self.read_reservations(&mut limits, &windows, &names).await;
        let explain = |(window, moment): (Window, &Range<usize>)| Episode {
            until: grid.time(moment.end),
            throttles: sum(&region.throttles, &Vec::from_iter(moment.clone())) as u64,
            ..window.explain(moment.start.min(BASELINE_PERIODS), &limits)
        };
        let episodes: Vec<_> = windows.into_iter().zip(&moments).map(explain).collect();

        let gaps = self.gaps();
        let BilledReads { requests, metrics } = *lock(&self.billed);
        let has_verdict = |episode: &Episode| {
            episode.wall.is_some_and(|wall| wall != Wall::Unknown || gaps.is_empty())
        };
        let status = if episodes.iter().any(has_verdict) && !region.throttles.is_empty() {
            Status::Findings
        } else if gaps.is_empty() {
            Status::Healthy
        } else {
            Status::Unknown
        };
        let since = grid.time(first);
        let until = grid.time(grid.len);
        let episodes_found = throttling.len();
        Report {
            status,
            limits,
            overview,
            since,
            until,
            episodes_found,
            episodes,
            gaps,
            requests,
            metrics,
        }
    }

    /// CloudWatch lists deleted functions and Lambda@Edge replicas, but only for two weeks.
    async fn function_names(&self) -> Vec<String> {
        (self.progress)("the functions' names", 0, 1);
        let functions = self.functions().await.into_iter().flatten();
        let mut names: BTreeSet<_> =
            functions.filter_map(|function| function.function_name).collect();
        for metric in [CONCURRENCY.name, THROTTLES.name] {
            let listing =
                self.aws.cloudwatch.sdk.list_metrics().namespace("AWS/Lambda").metric_name(metric);
            let listing =
                listing.dimensions(DimensionFilter::builder().name("FunctionName").build());
            let metrics = list!(
                self,
                "cloudwatch:ListMetrics",
                self.aws.cloudwatch.read(ANY_RESOURCE),
                listing.clone(),
                set_next_token,
                next_token,
                metrics
            )
            .await;
            let dimensions =
                metrics.into_iter().flatten().flat_map(|metric| metric.dimensions).flatten();
            names.extend(
                dimensions
                    .filter(|one| one.name() == Some("FunctionName"))
                    .filter_map(|one| one.value),
            );
        }
        names.into_iter().collect()
    }

    /// Reads every function coarsely, and then closely those that were active around each moment.
    /// The coarse read also gives `limits.peaks`.
    async fn windows(
        &self,
        grid: Grid,
        region: &Usage,
        names: &[String],
        moments: &[Range<usize>],
        limits: &mut Limits,
    ) -> Vec<Window> {
        let all: Vec<_> = names.iter().map(|name| Some(name.as_str())).collect();
        let stride = grid.len.div_ceil(COARSE_POINTS).max(1);
        let coarse =
            Grid { period: grid.period * stride as u64, len: grid.len.div_ceil(stride), ..grid };
        let coarse_usage =
            self.usage("every function", coarse, &all, &[CONCURRENCY, THROTTLES]).await;

        let peaks =
            coarse_usage.iter().map(|usage| usage.concurrency.iter().copied().reduce(f64::max));
        limits.peaks = names
            .iter()
            .zip(peaks)
            .filter_map(|(name, peak)| Some((name.clone(), peak?)))
            .collect();

        let mut windows = Vec::new();
        for moment in moments {
            let end = (moment.end + 3).min(moment.start + MAX_ANALYSED_PERIODS).min(grid.len);
            let periods = moment.start.saturating_sub(BASELINE_PERIODS)..end;
            // CloudWatch may align long periods in its own way, so their neighbours count too.
            let near = Vec::from_iter(
                (periods.start / stride).saturating_sub(1)..periods.end.div_ceil(stride) + 1,
            );
            let size = |usage: &Usage| {
                (max(&usage.concurrency, &near) + sum(&usage.throttles, &near)).ceil() as u64
            };
            let is_unknown =
                |usage: &Usage| usage.concurrency.is_empty() || usage.throttles.is_empty();
            let mut active: Vec<_> = all
                .iter()
                .zip(&coarse_usage)
                .filter(|(_, usage)| size(usage) > 0 || is_unknown(usage))
                .collect();
            active.sort_by_cached_key(|(_, usage)| Reverse(size(usage)));
            if active.len() > MAX_FUNCTIONS {
                self.record_gap(
                    "An episode",
                    format_args!(
                        "has more active functions than the largest {MAX_FUNCTIONS} that were read"
                    ),
                );
            }
            let active: Vec<_> =
                active.into_iter().take(MAX_FUNCTIONS).map(|(name, _)| *name).collect();

            let fine = Grid {
                start: grid.start + grid.period * periods.start as u64,
                len: periods.len(),
                ..grid
            };
            let metrics =
                [CONCURRENCY, THROTTLES, INVOCATIONS, DURATION, ERRORS, ASYNC_EVENTS, LOOPS];
            let usage = self.usage("an episode", fine, &active, &metrics).await;
            windows.push(Window {
                region: region.slice(periods),
                functions: active.into_iter().flatten().map(String::from).zip(usage).collect(),
                ..Window::new(fine.time(0), Duration::from_secs(grid.period))
            });
        }
        windows
    }
}
