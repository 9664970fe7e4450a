//! What the analysis is given: metrics around one moment, and the account's settings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde::Serialize;

/// Lambda's metrics for a function or a region, one value for each period.
///
/// A period with no data point is zero. A metric that could not be read in full is left empty, which
/// means unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// The sum of `Invocations`.
    pub invocations: Vec<f64>,
    /// The mean of `Duration`, in milliseconds.
    pub duration_ms: Vec<f64>,
    /// The maximum of `ConcurrentExecutions`.
    pub concurrency: Vec<f64>,
    /// The sum of `Errors`.
    pub errors: Vec<f64>,
    /// The sum of `Throttles`.
    pub throttles: Vec<f64>,
    /// The sum of `AsyncEventsReceived`.
    pub async_events: Vec<f64>,
    /// The sum of `RecursiveInvocationsDropped`.
    pub loops_stopped: Vec<f64>,
    /// The maximum of `ClaimedAccountConcurrency`, which only a region has.
    pub claimed: Vec<f64>,
}

/// A region's metrics over some periods: about thirty before the moment in question, and a few after.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Window {
    /// When the first period starts.
    #[serde(with = "humantime_serde")]
    pub start: SystemTime,
    /// The length of each.
    #[serde(with = "humantime_serde")]
    pub period: Duration,
    /// The region as a whole.
    pub region: Usage,
    /// Each function, by name.
    pub functions: BTreeMap<String, Usage>,
}

/// A region's settings. What is absent is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Limits {
    /// The region's name.
    pub region: String,
    /// The concurrency that its functions share.
    pub quota: Option<u32>,
    /// What is left of that after reservations.
    pub unreserved: Option<u32>,
    /// Each function's reserved concurrency, or `None` if it is known to have none.
    pub reserved: BTreeMap<String, Option<u32>>,
    /// The most that each function ran at once over a longer time. An idle reservation is not cut below it.
    #[serde(skip)]
    pub peaks: BTreeMap<String, f64>,
    /// The SQS mappings of throttled functions.
    pub mappings: Vec<QueueMapping>,
}

/// An event source mapping from a queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct QueueMapping {
    /// The function that it invokes.
    pub function: String,
    /// Its identifier.
    pub uuid: String,
    /// Its `MaximumConcurrency`.
    pub max_concurrency: Option<u32>,
}

impl Window {
    /// A window with no metrics yet.
    pub fn new(start: SystemTime, period: Duration) -> Self {
        Self { start, period, region: Usage::default(), functions: BTreeMap::new() }
    }

    pub(super) fn time(&self, index: usize) -> SystemTime {
        self.start + self.period * index as u32
    }

    pub(super) fn len(&self) -> usize {
        self.region.concurrency.len().max(self.region.throttles.len())
    }
}

impl Usage {
    pub(super) fn is_async(&self) -> bool {
        self.async_events.iter().any(|events| *events > 0.0)
    }

    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        let cut = |series: &[f64]| series.get(range.clone()).unwrap_or_default().to_vec();
        Self {
            invocations: cut(&self.invocations),
            errors: cut(&self.errors),
            throttles: cut(&self.throttles),
            concurrency: cut(&self.concurrency),
            claimed: cut(&self.claimed),
            ..Self::default()
        }
    }
}

impl Limits {
    /// The function's reservation, if it is known to have one.
    pub(super) fn reservation(&self, function: &str) -> Option<u32> {
        self.reserved.get(function).copied().flatten()
    }
}

/// The values at `periods`, of which an unknown series has none.
pub(super) fn at<'a>(series: &'a [f64], periods: &'a [usize]) -> impl Iterator<Item = f64> + 'a {
    periods.iter().filter_map(|index| series.get(*index).copied())
}

pub(super) fn sum(series: &[f64], periods: &[usize]) -> f64 {
    at(series, periods).fold(0.0, |sum, value| sum + value)
}

pub(super) fn most(series: &[f64], periods: &[usize]) -> f64 {
    at(series, periods).fold(0.0, f64::max)
}

pub(super) fn mean(series: &[f64], periods: &[usize]) -> f64 {
    sum(series, periods) / periods.len().max(1) as f64
}

pub(super) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}
