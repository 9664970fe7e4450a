//! `GetMetricData`, with its paging and its ways of being incomplete.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_cloudwatch::types::{Dimension, Metric, MetricDataQuery, MetricStat, StatusCode};

use super::inspection::Inspection;
use super::paging::MAX_PAGES;
use crate::aws::own_call::send;
use crate::aws::target::ANY_RESOURCE;
use crate::diagnose::window::Usage;
use crate::sync::lock;

const ACTION: &str = "cloudwatch:GetMetricData";
const MAX_QUERIES: usize = 500;
const DAY: u64 = 86_400;

/// One of Lambda's metrics, and the field of [`Usage`] that holds it.
pub(super) struct LambdaMetric {
    pub name: &'static str,
    statistic: &'static str,
    field: fn(&mut Usage) -> &mut Vec<f64>,
}

pub(super) const INVOCATIONS: LambdaMetric =
    LambdaMetric { name: "Invocations", statistic: "Sum", field: |usage| &mut usage.invocations };
pub(super) const DURATION: LambdaMetric =
    LambdaMetric { name: "Duration", statistic: "Average", field: |usage| &mut usage.duration_ms };
pub(super) const CONCURRENCY: LambdaMetric = LambdaMetric {
    name: "ConcurrentExecutions",
    statistic: "Maximum",
    field: |usage| &mut usage.concurrency,
};
pub(super) const ERRORS: LambdaMetric =
    LambdaMetric { name: "Errors", statistic: "Sum", field: |usage| &mut usage.errors };
pub(super) const THROTTLES: LambdaMetric =
    LambdaMetric { name: "Throttles", statistic: "Sum", field: |usage| &mut usage.throttles };
pub(super) const ASYNC_EVENTS: LambdaMetric = LambdaMetric {
    name: "AsyncEventsReceived",
    statistic: "Sum",
    field: |usage| &mut usage.async_events,
};
pub(super) const LOOPS: LambdaMetric = LambdaMetric {
    name: "RecursiveInvocationsDropped",
    statistic: "Sum",
    field: |usage| &mut usage.loops_stopped,
};
pub(super) const CLAIMED: LambdaMetric = LambdaMetric {
    name: "ClaimedAccountConcurrency",
    statistic: "Maximum",
    field: |usage| &mut usage.claimed,
};

/// Periods of equal length, in seconds since 1970.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub start: u64,
    pub period: u64,
    pub len: usize,
}

impl Grid {
    /// The finest periods that CloudWatch still has from `since` on.
    pub fn finest(since: SystemTime, until: SystemTime, now: SystemTime) -> Self {
        let seconds =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let now = seconds(now);
        let until = seconds(until);
        let since = seconds(since).max(now.saturating_sub(455 * DAY));
        // A run takes time, and its data must not age out meanwhile.
        let period = match now.saturating_sub(since) + 3600 {
            age if age < 15 * DAY => 60,
            age if age < 63 * DAY => 300,
            _ => 3600,
        };
        let start = since - since % period;
        Self { start, period, len: until.min(now).saturating_sub(start).div_ceil(period) as usize }
    }

    pub fn time(&self, index: usize) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.start + self.period * index as u64)
    }
}

/// The points of one query, as they arrive page by page.
#[derive(Clone)]
struct Series {
    values: Vec<f64>,
    is_complete: bool,
}

impl Inspection<'_> {
    /// These metrics for each function, or for the region where there is no name.
    pub(super) async fn usage(
        &self,
        what: &str,
        grid: Grid,
        names: &[Option<&str>],
        metrics: &[LambdaMetric],
    ) -> Vec<Usage> {
        let mut all = vec![Usage::default(); names.len()];
        let wanted: Vec<_> =
            (0..names.len()).flat_map(|n| metrics.iter().map(move |metric| (n, metric))).collect();
        for (step, chunk) in wanted.chunks(MAX_QUERIES).enumerate() {
            (self.progress)(what, step, wanted.len().div_ceil(MAX_QUERIES));
            let queries = chunk
                .iter()
                .enumerate()
                .map(|(id, (n, metric))| query(id, names[*n], metric, grid))
                .collect();
            let Some(series) = self.series(grid, queries).await else { break };
            for ((n, metric), values) in chunk.iter().zip(series) {
                *(metric.field)(&mut all[*n]) = values;
            }
        }
        all
    }

    /// A series for each query, which is empty unless its last page says that it is complete.
    async fn series(&self, grid: Grid, queries: Vec<MetricDataQuery>) -> Option<Vec<Vec<f64>>> {
        let mut series =
            vec![Series { values: vec![0.0; grid.len], is_complete: false }; queries.len()];
        let mut token = None;
        let get = self
            .aws
            .cloudwatch
            .sdk
            .get_metric_data()
            .start_time(grid.time(0).into())
            .end_time(grid.time(grid.len).into());
        let get = get.set_metric_data_queries(Some(queries));
        for _ in 0..MAX_PAGES {
            let get = get.clone().set_next_token(token.take());
            let page = send!(self.aws.cloudwatch.read(ANY_RESOURCE), get.clone()).await;
            let page = self.ok_or_gap(ACTION, page)?;
            let billed = &mut *lock(&self.billed);
            billed.requests += 1;
            billed.metrics += series.len() as u32;
            for result in page.metric_data_results() {
                let id = result.id().and_then(|id| id.strip_prefix('m')?.parse::<usize>().ok());
                let Some(Series { values, is_complete }) = id.and_then(|id| series.get_mut(id))
                else {
                    continue;
                };
                *is_complete = result.status_code() == Some(&StatusCode::Complete);
                for (time, value) in result.timestamps().iter().zip(result.values()) {
                    let index =
                        (time.secs().max(0) as u64).saturating_sub(grid.start) / grid.period;
                    if let Some(slot) = values.get_mut(index as usize) {
                        *slot = value.max(*slot);
                    }
                }
            }
            if let Some(message) = page.messages().first() {
                self.record_gap(
                    ACTION,
                    format_args!("warned: {}", message.code().unwrap_or_default()),
                );
            }
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                break;
            }
        }
        if series.iter().any(|series| !series.is_complete) {
            self.record_gap(ACTION, "returned incomplete series");
        }
        let values = |series: Series| if series.is_complete { series.values } else { Vec::new() };
        Some(series.into_iter().map(values).collect())
    }
}

fn query(id: usize, function: Option<&str>, metric: &LambdaMetric, grid: Grid) -> MetricDataQuery {
    let dimension =
        function.map(|name| vec![Dimension::builder().name("FunctionName").value(name).build()]);
    let identity = Metric::builder()
        .namespace("AWS/Lambda")
        .metric_name(metric.name)
        .set_dimensions(dimension)
        .build();
    let stat = MetricStat::builder()
        .metric(identity)
        .period(grid.period as i32)
        .stat(metric.statistic)
        .build();
    MetricDataQuery::builder().id(format!("m{id}")).metric_stat(stat).build()
}
