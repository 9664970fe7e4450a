//! A diagnosis, from coarse to fine: the region, then every function roughly, then a few moments closely.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use aws_sdk_cloudwatch::types::DimensionFilter;
use futures_util::future::join_all;

use super::metrics::{
    ASYNC_EVENTS, CLAIMED, CONCURRENCY, DURATION, ERRORS, Grid, INVOCATIONS, LOOPS, THROTTLES,
};
use super::{AT_ONCE, Survey, list, whole};
use crate::aws::own::own_call;
use crate::diagnose::episodes::JUDGED;
use crate::diagnose::window::{most, sum};
use crate::diagnose::{
    Episode, Limits, QueueMapping, Report, Status, Usage, Wall, Window, episodes,
};

/// How many episodes are explained, and how many functions are read for each.
const MAX_EPISODES: usize = 5;
const MAX_FUNCTIONS: usize = 500;

/// The periods of a window before its episode begins.
const BEFORE: usize = 30;

/// With no more points in a series, the 500 series of a request fit one page.
const COARSE_POINTS: usize = 200;

/// Reservations are asked for one by one. These many throttled functions of a window are asked
/// about, and then others until all that is reserved is accounted for.
const MAX_THROTTLED: usize = 20;
const MAX_RESERVATIONS: usize = 300;

impl Survey<'_> {
    pub(super) async fn diagnose(self, since: SystemTime, until: SystemTime) -> Report {
        let now = self.aws.config.time_source().unwrap_or_default().now();
        // What begins with the span is compared with the time before it.
        let lead = Duration::from_secs(Grid::finest(since, until, now).period * BEFORE as u64);
        let grid = Grid::finest(since.checked_sub(lead).unwrap_or(since), until, now);
        let first = (0..grid.len).find(|index| grid.time(index + 1) > since).unwrap_or(grid.len);
        let mut overview = Window::new(grid.time(0), Duration::from_secs(grid.period));
        if grid.len > 0 {
            let kinds = [THROTTLES, CONCURRENCY, CLAIMED, INVOCATIONS, ERRORS];
            overview.region = self.usage("the region", grid, &[None], &kinds).await.remove(0);
        }
        let region = &overview.region;
        let in_span = |runs: Vec<Range<usize>>| {
            Vec::from_iter(runs.into_iter().filter(|run| run.end > first))
        };
        let throttling = in_span(episodes::throttling(region));
        let peak = episodes::peak(&region.slice(first..grid.len)).map(|index| first + index);
        if peak.is_none() && self.gaps().is_empty() {
            self.gap("ConcurrentExecutions", "has no data for this region and span");
        }
        let mut moments: Vec<_> = throttling.iter().take(MAX_EPISODES).cloned().collect();
        if moments.is_empty() {
            moments.extend(in_span(episodes::error_surges(region)).into_iter().next());
        }
        let is_judged = |peak: &usize| {
            moments.iter().any(|run| run.contains(peak) && *peak < run.start + JUDGED)
        };
        moments.extend(peak.filter(|peak| !is_judged(peak)).map(|peak| peak..peak + 1));

        let mut limits = self.quota().await;
        let names = if moments.is_empty() { Vec::new() } else { self.names().await };
        let windows = self.windows(grid, region, &names, &moments, &mut limits).await;
        self.reservations(&mut limits, &windows, &names).await;
        let explain = |(window, moment): (Window, &Range<usize>)| Episode {
            until: grid.time(moment.end),
            throttles: sum(&region.throttles, &Vec::from_iter(moment.clone())) as u64,
            ..window.explain(moment.start.min(BEFORE), &limits)
        };
        let episodes: Vec<_> = windows.into_iter().zip(&moments).map(explain).collect();

        let gaps = self.gaps();
        let (requests, metrics) = *crate::guard::lock(&self.bill);
        let has_verdict = |episode: &Episode| {
            episode.wall.is_some_and(|wall| wall != Wall::Unknown || gaps.is_empty())
        };
        let status = match episodes.iter().any(has_verdict) && !region.throttles.is_empty() {
            true => Status::Findings,
            false if gaps.is_empty() => Status::Healthy,
            false => Status::Unknown,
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

    async fn quota(&self) -> Limits {
        let action = "lambda:GetAccountSettings";
        let settings =
            self.known(action, own_call!(action, self.aws.lambda.get_account_settings()).await);
        let limit = settings.and_then(|settings| settings.account_limit);
        Limits {
            region: self.region(),
            quota: limit.as_ref().map(|limit| whole(limit.concurrent_executions)),
            unreserved: limit.and_then(|limit| limit.unreserved_concurrent_executions).map(whole),
            ..Limits::default()
        }
    }

    /// CloudWatch lists deleted functions and Lambda@Edge replicas, but only for two weeks.
    async fn names(&self) -> Vec<String> {
        (self.aws.progress)("the functions' names", 0, 1);
        let functions = self.functions().await.into_iter().flatten();
        let mut names: BTreeSet<_> =
            functions.filter_map(|function| function.function_name).collect();
        for metric in [CONCURRENCY.0, THROTTLES.0] {
            let listing =
                self.aws.cloudwatch.list_metrics().namespace("AWS/Lambda").metric_name(metric);
            let listing =
                listing.dimensions(DimensionFilter::builder().name("FunctionName").build());
            let metrics = list!(
                self,
                "cloudwatch:ListMetrics",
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
        let rough = self.usage("every function", coarse, &all, &[CONCURRENCY, THROTTLES]).await;

        let peaks = rough.iter().map(|usage| usage.concurrency.iter().copied().reduce(f64::max));
        limits.peaks = names
            .iter()
            .zip(peaks)
            .filter_map(|(name, peak)| Some((name.clone(), peak?)))
            .collect();

        let mut windows = Vec::new();
        for moment in moments {
            let periods = moment.start.saturating_sub(BEFORE)
                ..(moment.end + 3).min(moment.start + JUDGED).min(grid.len);
            // CloudWatch may align long periods in its own way, so their neighbours count too.
            let near = Vec::from_iter(
                (periods.start / stride).saturating_sub(1)..periods.end.div_ceil(stride) + 1,
            );
            let size = |usage: &Usage| {
                (most(&usage.concurrency, &near) + sum(&usage.throttles, &near)).ceil() as u64
            };
            let is_unknown =
                |usage: &Usage| usage.concurrency.is_empty() || usage.throttles.is_empty();
            let mut active: Vec<_> = all
                .iter()
                .zip(&rough)
                .filter(|(_, usage)| size(usage) > 0 || is_unknown(usage))
                .collect();
            active.sort_by_cached_key(|(_, usage)| Reverse(size(usage)));
            if active.len() > MAX_FUNCTIONS {
                self.gap(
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
            let kinds =
                [CONCURRENCY, THROTTLES, INVOCATIONS, DURATION, ERRORS, ASYNC_EVENTS, LOOPS];
            let usage = self.usage("an episode", fine, &active, &kinds).await;
            windows.push(Window {
                region: region.slice(periods),
                functions: active.into_iter().flatten().map(String::from).zip(usage).collect(),
                ..Window::new(fine.time(0), Duration::from_secs(grid.period))
            });
        }
        windows
    }

    async fn reservations(&self, limits: &mut Limits, windows: &[Window], names: &[String]) {
        let mut throttled = BTreeSet::new();
        for window in windows {
            let counts = window
                .functions
                .iter()
                .map(|(name, usage)| (Reverse(usage.throttles.iter().sum::<f64>() as u64), name));
            throttled.extend(
                BTreeSet::from_iter(counts)
                    .into_iter()
                    .take(MAX_THROTTLED)
                    .filter(|(count, _)| count.0 > 0)
                    .map(|(_, name)| name),
            );
        }
        for (step, name) in throttled.iter().enumerate() {
            (self.aws.progress)("throttled functions", step, throttled.len());
            limits
                .reserved
                .extend(self.reservation(name).await.map(|slots| ((*name).clone(), slots)));
            limits.mappings.extend(self.queue_mappings(name).await);
        }

        let total = limits
            .quota
            .zip(limits.unreserved)
            .map_or(0, |(quota, free)| quota.saturating_sub(free));
        let is_active =
            |name: &&String| windows.iter().any(|window| window.functions.contains_key(*name));
        let mut others: Vec<_> = names.iter().filter(|name| !throttled.contains(name)).collect();
        others.sort_by_cached_key(|name| !is_active(name));
        let claimed =
            windows.iter().flat_map(|window| &window.region.claimed).copied().fold(0.0, f64::max);
        let is_accounted_for =
            |limits: &Limits| limits.reserved.values().flatten().sum::<u32>() >= total;
        for (step, chunk) in
            others[..others.len().min(MAX_RESERVATIONS)].chunks(AT_ONCE).enumerate()
        {
            if (throttled.is_empty() && claimed < 0.9 * f64::from(limits.quota.unwrap_or(0)))
                || is_accounted_for(limits)
            {
                return;
            }
            (self.aws.progress)("reservations", step * AT_ONCE, others.len().min(MAX_RESERVATIONS));
            let found = join_all(chunk.iter().map(|name| self.reservation(name))).await;
            limits.reserved.extend(
                chunk.iter().zip(found).filter_map(|(name, slots)| Some(((*name).clone(), slots?))),
            );
        }
        if others.len() > MAX_RESERVATIONS && !is_accounted_for(limits) {
            self.gap(
                "Reserved concurrency",
                format_args!(
                    "was read for only {MAX_RESERVATIONS} functions that were not throttled"
                ),
            );
        }
    }

    async fn queue_mappings(&self, function: &str) -> Vec<QueueMapping> {
        if function.contains('.') {
            return Vec::new();
        }
        let listing = self.aws.lambda.list_event_source_mappings().function_name(function);
        let action = "lambda:ListEventSourceMappings";
        let all =
            list!(self, action, listing.clone(), set_marker, next_marker, event_source_mappings)
                .await;
        let queues = all
            .into_iter()
            .flatten()
            .filter(|mapping| mapping.event_source_arn().is_some_and(|arn| arn.contains(":sqs:")))
            // Provisioned pollers exclude `MaximumConcurrency`.
            .filter(|mapping| {
                mapping.provisioned_poller_config().is_none() && mapping.state() != Some("Disabled")
            });
        let mappings = queues.map(|mapping| QueueMapping {
            function: function.into(),
            max_concurrency: mapping
                .scaling_config()
                .and_then(|scaling| scaling.maximum_concurrency)
                .map(whole),
            uuid: mapping.uuid.unwrap_or_default(),
        });
        mappings.collect()
    }
}
