//! A region's concurrency settings: its quota, reservations and queue mappings.

use std::collections::BTreeMap;

use serde::Serialize;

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

impl Limits {
    /// The function's reservation, if it is known to have one.
    pub(super) fn reservation(&self, function: &str) -> Option<u32> {
        self.reserved.get(function).copied().flatten()
    }
}

/// A Lambda@Edge replica is named `home-region.function`. It has metrics here, but no settings.
pub(super) fn is_edge_replica(function: &str) -> bool {
    function.contains('.')
}
