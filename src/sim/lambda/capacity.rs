//! The limits that throttle Lambda.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::metrics::{FunctionStats, MetricsByMinute, MinuteMetrics};
use crate::sim::clock::Clock;
use crate::sim::token_bucket::TokenBucket;

/// Requests a second for each unit of concurrency.
const RATE_PER_SLOT: f64 = 10.0;

/// Each function may add this many environments in each `SCALING_SECONDS`.
const SCALING_BURST: f64 = 1000.0;
const SCALING_SECONDS: f64 = 10.0;

/// Only synchronous invocations count against the request rate.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::sim) enum InvocationType {
    Synchronous,
    Event,
}

/// The concurrency of the account, and who is using it.
pub(in crate::sim) struct Capacity {
    pub limit: u32,
    rate: TokenBucket,
    pub functions: BTreeMap<String, FunctionState>,
    clock: Clock,
    pub metrics: MetricsByMinute,
}

/// One function's settings, running executions and counters.
#[derive(Default)]
pub(in crate::sim) struct FunctionState {
    pub reserved: Option<u32>,
    pub cold_start: Duration,
    running: u32,
    /// When each running execution ends, soonest first.
    pub end_times: BinaryHeap<Reverse<Instant>>,
    rate: TokenBucket,
    scaling: TokenBucket,
    pub stats: FunctionStats,
    pub metrics: MetricsByMinute,
}

/// The concurrency in use across the account.
#[derive(Default)]
struct Concurrency {
    running: u32,
    /// What counts against the quota: all reservations, and the executions of unreserved functions.
    claimed: u32,
}

impl Capacity {
    pub fn new(clock: Clock) -> Self {
        Self {
            limit: 1000,
            rate: TokenBucket::default(),
            functions: BTreeMap::new(),
            clock,
            metrics: MetricsByMinute::new(),
        }
    }

    /// The state of a function, which is added if it is new.
    pub fn function(&mut self, name: &str) -> &mut FunctionState {
        self.functions.entry(name.into()).or_default()
    }

    /// Updates the metrics of a function, and of the region.
    pub fn record(&mut self, name: &str, now: Instant, update: impl Fn(&mut MinuteMetrics)) {
        let minute = self.minute(now);
        update(self.metrics.entry(minute).or_default());
        if let Some(function) = self.functions.get_mut(name) {
            update(function.metrics.entry(minute).or_default());
        }
    }

    /// Gives an execution a slot and says how long it takes to start, or why there is none.
    pub fn admit(
        &mut self,
        name: &str,
        invocation: InvocationType,
        now: Instant,
    ) -> Result<Duration, &'static str> {
        let synchronous = invocation == InvocationType::Synchronous;
        let in_use = self.release_finished(now);
        if let Some(reason) = self.throttle_reason(name, synchronous, in_use.claimed, now) {
            self.function(name).stats.throttles += 1;
            self.record(name, now, |minute| minute.throttles += 1);
            return Err(reason);
        }

        let minute = self.minute(now);
        let function = self.functions.entry(name.into()).or_default();
        if synchronous {
            self.rate.take(1.0);
            function.rate.take(1.0);
        }
        let mut start_delay = Duration::ZERO;
        if function.needs_cold_start() {
            function.scaling.take(1.0);
            function.stats.peak_concurrency += 1;
            start_delay = function.cold_start;
        }
        function.running += 1;
        function.stats.executions += 1;
        function.metrics.entry(minute).or_default().count_invocation(function.running);

        let region = self.metrics.entry(minute).or_default();
        let newly_claimed = u32::from(function.reserved.is_none());
        region.claimed = region.claimed.max(in_use.claimed.saturating_add(newly_claimed));
        region.count_invocation(in_use.running + 1);
        Ok(start_delay)
    }

    /// Frees the slots of the executions that have ended, and adds up what is still in use.
    fn release_finished(&mut self, now: Instant) -> Concurrency {
        let mut in_use = Concurrency::default();
        for function in self.functions.values_mut() {
            while function.end_times.peek().is_some_and(|Reverse(end)| *end <= now) {
                function.end_times.pop();
                function.running -= 1;
            }
            let claimed = function.reserved.unwrap_or(function.running);
            in_use.claimed = in_use.claimed.saturating_add(claimed);
            in_use.running += function.running;
        }
        in_use
    }

    /// Lambda's name for the first limit that one more execution would exceed.
    fn throttle_reason(
        &mut self,
        name: &str,
        synchronous: bool,
        claimed: u32,
        now: Instant,
    ) -> Option<&'static str> {
        let function = self.functions.entry(name.into()).or_default();
        let has_rate = |bucket: &mut TokenBucket, limit: u32| {
            let rate = f64::from(limit) * RATE_PER_SLOT;
            !synchronous || bucket.has(1.0, rate, rate, now)
        };
        if let Some(reserved) = function.reserved {
            if function.running >= reserved {
                return Some("ReservedFunctionConcurrentInvocationLimitExceeded");
            }
            if !has_rate(&mut function.rate, reserved) {
                return Some("ReservedFunctionInvocationRateLimitExceeded");
            }
        } else if claimed >= self.limit {
            return Some("ConcurrentInvocationLimitExceeded");
        }
        if !has_rate(&mut self.rate, self.limit) {
            return Some("FunctionInvocationRateLimitExceeded");
        }
        let scaling_rate = SCALING_BURST / SCALING_SECONDS;
        if function.needs_cold_start()
            && !function.scaling.has(1.0, SCALING_BURST, scaling_rate, now)
        {
            return Some("ConcurrentInvocationLimitExceeded");
        }
        None
    }

    /// Minutes since 1970.
    fn minute(&self, now: Instant) -> u64 {
        self.clock.time_at(now).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 60
    }
}

impl FunctionState {
    /// Environments are never retired, so there are as many as the peak of concurrency.
    fn needs_cold_start(&self) -> bool {
        self.running >= self.stats.peak_concurrency
    }
}
