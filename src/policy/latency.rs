//! How long a successful attempt takes, which tells when a call should stop waiting.

use std::time::{Duration, Instant};

use super::{after, seconds};

/// About how many attempts a moving average covers. It follows a change within a second or two.
pub(crate) const SAMPLES: u32 = 16;

/// How many mean deviations from the mean still count as usual. TCP's timeout uses the same.
const SPREAD: f64 = 4.0;

/// A sample costs a reading of the clock, so only this many attempts in each `PERIOD` are timed.
const SAMPLES_A_PERIOD: u32 = 100;
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(crate) struct Latency {
    /// Seconds.
    mean: f64,
    /// Seconds.
    deviation: f64,
    samples: u32,
    period_ends: Option<Instant>,
    /// Samples still wanted in this period.
    wanted: u32,
}

impl Latency {
    /// Whether to time an attempt that starts now. Choosing at its end would favour the quick.
    #[inline]
    pub fn wants_sample(&mut self, now: Instant) -> bool {
        if self.period_ends.is_none_or(|at| at <= now) {
            self.period_ends = Some(after(now, PERIOD));
            self.wanted = SAMPLES_A_PERIOD;
        }
        if self.wanted == 0 {
            return false;
        }
        self.wanted -= 1;
        true
    }

    #[inline]
    pub fn on_success(&mut self, took: Duration) {
        let took = took.as_secs_f64();
        let mut error = (took - self.mean).abs();
        let mut gain = 1.0 / f64::from(SAMPLES);
        // The first samples make a plain average.
        if self.samples < SAMPLES {
            self.samples += 1;
            gain = f64::from(self.samples).recip();
            if self.samples == 1 {
                error = took / 2.0;
            }
        }
        self.deviation += (error - self.deviation) * gain;
        self.mean += (took - self.mean) * gain;
    }

    pub fn mean(&self) -> Duration {
        seconds(self.mean)
    }

    /// Nearly every attempt is done within this time. `None` until one has succeeded.
    pub fn slow(&self) -> Option<Duration> {
        (self.samples > 0).then(|| seconds(self.mean + SPREAD * self.deviation))
    }

    /// How much of its `allowance` a call must keep for the attempt rather than spend waiting.
    ///
    /// It keeps the mean, or enough for a slow attempt if newer calls could use the slot. A heavy tail
    /// puts that far beyond what most calls need, so it takes half at most. Even the mean leaves a
    /// tenth, since this call may be quicker than the others.
    pub fn reserve(&self, allowance: Duration, has_newer: bool) -> Duration {
        let slow = self.slow().filter(|_| has_newer).unwrap_or_default().min(allowance / 2);
        slow.max(self.mean().min(allowance - allowance / 10))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_samples(millis: &[u64]) -> Latency {
        let mut latency = Latency::default();
        for took in millis.iter().cycle().take(200) {
            latency.on_success(Duration::from_millis(*took));
        }
        latency
    }

    #[test]
    fn every_attempt_is_timed_up_to_a_thousand_a_second() {
        let start = Instant::now();
        for (per_second, timed) in [(10, 10), (1000, 1000), (100_000, 1000)] {
            let mut latency = Latency::default();
            let starts = (0..per_second).map(|n| start + Duration::from_secs(1) * n / per_second);
            assert_eq!(starts.filter(|at| latency.wants_sample(*at)).count(), timed);
        }
    }

    #[test]
    fn a_heavy_tail_leaves_a_call_half_its_time_to_wait() {
        let latency = after_samples(&[5000, 10, 10, 10, 10]);
        assert!(latency.slow() > Some(Duration::from_secs(4)));
        assert_eq!(latency.reserve(Duration::from_secs(4), true), Duration::from_secs(2));
    }

    #[test]
    fn a_call_that_usually_needs_most_of_its_time_keeps_that() {
        let second = Duration::from_secs(1);
        assert_eq!(after_samples(&[750]).reserve(second, true).as_millis(), 750);
        assert_eq!(after_samples(&[5000]).reserve(second, false).as_millis(), 900);
    }

    #[test]
    fn one_sample_allows_for_three_times_as_long_and_is_soon_outweighed() {
        let mut latency = Latency::default();
        latency.on_success(Duration::from_secs(4));
        assert_eq!(latency.slow(), Some(Duration::from_secs(12)));
        (0..3).for_each(|_| latency.on_success(Duration::ZERO));
        assert_eq!(latency.mean().as_secs_f64().round(), 1.0);
    }
}
