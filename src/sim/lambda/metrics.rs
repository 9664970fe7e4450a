//! What the Lambda model counts: a function's totals, and CloudWatch's metrics by minute.

use std::collections::BTreeMap;

/// What a simulated function has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionStats {
    /// Requests, whatever came of them.
    pub requests: u64,
    /// Executions started.
    pub executions: u64,
    /// Executions that fail.
    pub errors: u64,
    /// Requests, and tries at asynchronous events, that met a limit.
    pub throttles: u64,
    /// The most executions at once. Each of them needed a cold start.
    pub peak_concurrency: u32,
}

/// The metrics of a function or of the region, by minute since 1970.
pub(crate) type MetricsByMinute = BTreeMap<u64, MinuteMetrics>;

/// Each invocation counts in the minute in which it starts.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "diagnose"), expect(dead_code))]
pub(crate) struct MinuteMetrics {
    pub invocations: u32,
    pub errors: u32,
    pub throttles: u32,
    pub async_events: u32,
    pub loops_stopped: u32,
    pub total_ms: f64,
    pub concurrency: u32,
    pub claimed: u32,
}

impl MinuteMetrics {
    /// Counts an invocation that brings the number of executions to `running`.
    pub(super) fn count_invocation(&mut self, running: u32) {
        self.invocations += 1;
        self.concurrency = self.concurrency.max(running);
    }
}
