//! One function's load, and the anomaly that drives it into a limit.

use fastrand::Rng;

use crate::diagnose::{Cause, Wall};
use crate::sim::lambda::function::Function;

/// The load on one function. Times are in seconds from the start.
pub(super) struct Load {
    pub function: Function,
    /// Requests a second.
    pub rate: f64,
    /// The mean duration of an execution.
    pub seconds: f64,
    pub error_rate: f64,
    pub is_async: bool,
    /// Whether a synchronous caller retries a throttle twice, as the SDKs do.
    pub retries: bool,
    pub anomaly: Anomaly,
}

/// How a load changes. Each figure is what the anomaly adds at its height.
#[derive(Clone, Copy, Default)]
pub(super) struct Anomaly {
    /// When it begins.
    pub from: f64,
    /// How long it takes to reach its height.
    pub ramp: f64,
    /// As a multiple of the usual rate.
    pub rate: f64,
    /// As a multiple of the usual duration.
    pub seconds: f64,
    pub error_rate: f64,
    /// The events that each invocation sets off.
    pub fan_out: f64,
    /// Whether Lambda can follow the chain of those events, and so stop a loop.
    pub is_traced: bool,
}

impl Load {
    pub fn concurrency(&self) -> f64 {
        self.rate * self.seconds
    }

    /// Sets up an anomaly that is big enough to reach `wall`. The account has `room` to spare.
    pub fn add_anomaly(
        &mut self,
        wall: Wall,
        cause: Cause,
        from: f64,
        mut room: f64,
        rng: &mut Rng,
    ) {
        self.anomaly =
            Anomaly { from, ramp: uniform(rng, -120.0, 360.0).max(0.0), ..Anomaly::default() };
        match (wall, cause) {
            // Retries triple a load at most, so only a large one fills a quota with them.
            (Wall::AccountQuota, Cause::Errors) => {
                let more = (room * 0.5 - self.concurrency()).max(0.0) * 0.75;
                self.rate += more / self.seconds;
            }
            (Wall::ReservedConcurrency, _) => {
                self.rate = uniform(rng, 30.0, 60.0) / self.seconds;
                room = self.concurrency() * uniform(rng, 1.0, 1.3);
                self.function.reserve((self.concurrency() + room) as u32);
            }
            (Wall::RequestRate, _) => {
                self.rate = uniform(rng, 4.0, 8.0);
                self.seconds = uniform(rng, 0.005, 0.04);
                self.is_async = false;
                self.function.reserve(rng.u32(4..6));
            }
            (Wall::InsideTheCode, _) => self.rate = self.rate.max(uniform(rng, 2.0, 4.0)),
            _ => {}
        }
        let enough = uniform(rng, 1.2, 2.5) * room / self.concurrency();
        let anomaly = &mut self.anomaly;
        match (wall, cause) {
            (Wall::RequestRate, _) => anomaly.rate = uniform(rng, 60.0, 90.0) / self.rate,
            (Wall::ScalingRate, _) => {
                anomaly.ramp = 0.0;
                anomaly.rate = uniform(rng, 300.0, 450.0) / self.rate;
                self.is_async = false;
            }
            (Wall::InsideTheCode, _) => {
                anomaly.error_rate = uniform(rng, 0.5, 0.9);
                anomaly.seconds = uniform(rng, 0.0, 0.2);
                self.is_async = false;
            }
            (_, Cause::MoreInvocations) => anomaly.rate = enough,
            (_, Cause::LongerDuration) => {
                anomaly.seconds = enough;
                anomaly.error_rate = uniform(rng, -0.5, 0.4).max(0.0);
            }
            (_, Cause::Errors) => {
                anomaly.error_rate = uniform(rng, 0.9, 1.0);
                self.is_async = true;
            }
            (_, Cause::RecursiveLoop) => {
                // About twice as many in each minute.
                anomaly.ramp = 0.0;
                anomaly.is_traced = rng.bool();
                self.is_async = true;
                anomaly.fan_out = uniform(rng, 1.5, 2.5).powf(self.seconds / 60.0);
            }
            _ => {}
        }
        if wall == Wall::ScalingRate {
            self.seconds = self.seconds.max(20.0);
        }
    }

    /// How much of the anomaly has set in, from 0 to 1.
    pub fn level(&self, time: f64) -> f64 {
        let Anomaly { from, ramp, rate, .. } = self.anomaly;
        // The greatest bursts are short.
        let is_over = rate * self.rate > 150.0 && time > from + 90.0;
        if time < from || is_over { 0.0 } else { ((time - from) / ramp.max(1e-9)).min(1.0) }
    }
}

/// A random number from `low` to `high`.
pub(super) fn uniform(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * rng.f64()
}
