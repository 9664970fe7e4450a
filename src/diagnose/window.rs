//! The metrics of a region and its functions around one moment.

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
