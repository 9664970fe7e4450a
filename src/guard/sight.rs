//! What a guard shows of itself: events as they happen, and a snapshot on request.

use std::time::Duration;

use tracing::{debug, info, trace, warn};

use super::{ErrorKind, Throttle};

/// Something that happened in a guard. See [`Builder::on_event`](crate::Builder::on_event).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The breaker began to refuse calls, and probes after this long.
    BreakerOpened(Duration),
    /// A probe failed. The breaker probes again after this long.
    ProbeFailed(Duration),
    /// The breaker no longer refuses calls.
    BreakerClosed,
    /// The target throttled a call, for the first time in a minute or more.
    ThrottlingBegan(Throttle),
    /// A call could not wait its turn, for the first time in a minute or more.
    SheddingBegan(ErrorKind),
    /// The concurrency limit is now this.
    ConcurrencyChanged(u32),
    /// A throttle set the pace to this many calls a second.
    RateChanged(f64),
    /// A call will be sent again, after at least this long.
    Retrying(Duration),
    /// A call ended with an error.
    GaveUp(ErrorKind),
}

impl Event {
    /// Changes of state are logged at `INFO` and above. What can happen to every call is not.
    pub(super) fn log(self, guard: &str) {
        match self {
            Self::BreakerOpened(cool_down) => warn!(guard, ?cool_down, "circuit breaker opened"),
            Self::ProbeFailed(cool_down) => debug!(guard, ?cool_down, "probe failed"),
            Self::BreakerClosed => info!(guard, "circuit breaker closed"),
            Self::ThrottlingBegan(by) => info!(guard, ?by, "the target is throttling"),
            Self::SheddingBegan(kind) => warn!(guard, ?kind, "calls are being shed"),
            Self::ConcurrencyChanged(limit) => debug!(guard, limit, "concurrency limit changed"),
            Self::RateChanged(per_second) => debug!(guard, per_second, "pace changed"),
            Self::Retrying(delay) => trace!(guard, ?delay, "retrying"),
            Self::GaveUp(kind) => debug!(guard, ?kind, "call gave up"),
        }
    }
}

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
