//! A snapshot of a guard.

use std::time::Duration;

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BreakerState {
    /// Calls go through.
    #[default]
    Closed,
    /// Calls are refused for this much longer, or until a probe in flight succeeds.
    Open(Duration),
    /// Calls wait for a probe, or the next goes through as one.
    HalfOpen,
}

/// A snapshot of a guard. Counters run from when it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Attempts that hold a slot.
    pub in_flight: u32,
    /// Calls in the queue.
    pub waiting: usize,
    /// The present concurrency limit. New calls pass a learned one while it is in doubt.
    pub concurrency: u32,
    /// The present limit in calls a second, learned or stated, if there is one.
    pub rate: Option<f64>,
    /// The circuit breaker.
    pub breaker: BreakerState,
    /// The moving average of the time that a successful attempt takes.
    pub latency: Duration,
    /// Attempts that succeeded.
    pub successes: u64,
    /// Attempts that the target throttled.
    pub throttles: u64,
    /// Attempts that met a fault or timed out.
    pub faults: u64,
    /// Attempts that ran and failed on their input.
    pub failures: u64,
    /// Calls that the guard turned away before an attempt.
    pub refusals: u64,
}
