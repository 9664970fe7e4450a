//! The limits that throttle Lambda.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::meter::{Meter, Minute};
use super::tokens::Tokens;
use super::{Clock, FunctionStats};

/// Requests a second for each unit of concurrency.
const RATE_PER_SLOT: f64 = 10.0;

/// Each function may add this many environments in each `SCALING_SECONDS`.
const SCALING_BURST: f64 = 1000.0;
const SCALING_SECONDS: f64 = 10.0;

/// The concurrency of the account, and who is using it.
pub(super) struct Capacity {
    pub limit: u32,
    rate: Tokens,
    pub functions: BTreeMap<String, Slots>,
    clock: Clock,
    pub meter: Meter,
}

#[derive(Default)]
pub(super) struct Slots {
    pub reserved: Option<u32>,
    pub cold_start: Duration,
    running: u32,
    pub ends: BinaryHeap<Reverse<Instant>>,
    rate: Tokens,
    scaling: Tokens,
    pub stats: FunctionStats,
    pub meter: Meter,
}

impl Capacity {
    pub fn new(clock: Clock) -> Self {
        Self {
            limit: 1000,
            rate: Tokens::default(),
            functions: BTreeMap::new(),
            clock,
            meter: Meter::new(),
        }
    }

    /// Counts something in the metrics of a function, and of the region.
    pub fn meter(&mut self, name: &str, now: Instant, count: impl Fn(&mut Minute)) {
        let minute = self.minute(now);
        count(self.meter.entry(minute).or_default());
        self.functions
            .get_mut(name)
            .into_iter()
            .for_each(|slots| count(slots.meter.entry(minute).or_default()));
    }

    fn minute(&self, now: Instant) -> u64 {
        (self.clock.wall + (now - self.clock.since))
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs()
            / 60
    }

    /// Gives an execution a slot and says how long it takes to start, or why there is none.
    pub fn admit(
        &mut self,
        name: &str,
        synchronous: bool,
        now: Instant,
    ) -> Result<Duration, &'static str> {
        let mut claimed = 0u32;
        let mut running = 0;
        let minute = self.minute(now);
        for slots in self.functions.values_mut() {
            while slots.ends.peek().is_some_and(|end| end.0 <= now) {
                slots.ends.pop();
                slots.running -= 1;
            }
            claimed = claimed.saturating_add(slots.reserved.unwrap_or(slots.running));
            running += slots.running;
        }
        let slots = self.functions.entry(name.into()).or_default();
        let cold = slots.running >= slots.stats.peak_concurrency;
        let has_rate = |bucket: &mut Tokens, limit: u32| {
            let rate = f64::from(limit) * RATE_PER_SLOT;
            !synchronous || bucket.has(1.0, rate, rate, now)
        };
        let throttle = match slots.reserved {
            Some(limit) if slots.running >= limit => {
                "ReservedFunctionConcurrentInvocationLimitExceeded"
            }
            Some(limit) if !has_rate(&mut slots.rate, limit) => {
                "ReservedFunctionInvocationRateLimitExceeded"
            }
            None if claimed >= self.limit => "ConcurrentInvocationLimitExceeded",
            _ if !has_rate(&mut self.rate, self.limit) => "FunctionInvocationRateLimitExceeded",
            _ if cold
                && !slots.scaling.has(1.0, SCALING_BURST, SCALING_BURST / SCALING_SECONDS, now) =>
            {
                "ConcurrentInvocationLimitExceeded"
            }
            _ => {
                self.rate.take(synchronous.into());
                slots.rate.take(synchronous.into());
                slots.scaling.take(cold.into());
                slots.running += 1;
                slots.stats.executions += 1;
                slots.stats.peak_concurrency += u32::from(cold);
                let own = slots.meter.entry(minute).or_default();
                let region = self.meter.entry(minute).or_default();
                region.claimed =
                    region.claimed.max(claimed.saturating_add(slots.reserved.is_none().into()));
                for (minute, running) in [(own, slots.running), (region, running + 1)] {
                    minute.invocations += 1;
                    minute.concurrency = minute.concurrency.max(running);
                }
                return Ok(if cold { slots.cold_start } else { Duration::ZERO });
            }
        };
        slots.stats.throttles += 1;
        self.meter(name, now, |minute| minute.throttles += 1);
        Err(throttle)
    }
}
