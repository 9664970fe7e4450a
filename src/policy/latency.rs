//! How long a successful attempt takes, which tells when it is too late to start one.

use std::time::{Duration, Instant};

use super::{after, seconds};

/// The weight of each new sample.
const GAIN: f64 = 1.0 / 16.0;

/// How many mean deviations from the mean still count as usual.
const SPREAD: f64 = 4.0;

/// How long samples can rule an attempt out. Refusing brings no new ones, so they must expire.
const FRESH_FOR: Duration = Duration::from_secs(10);

/// Fewer samples than this may all be cold starts.
const FEWEST_SAMPLES: u32 = 32;

/// A sample costs a reading of the clock. So many attempts in each `ROUND` are enough.
const SAMPLES_A_ROUND: u32 = 100;
const ROUND: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(crate) struct Latency {
    /// Seconds.
    mean: f64,
    /// Seconds.
    deviation: f64,
    samples: u32,
    sampled_at: Option<Instant>,
    round_ends: Option<Instant>,
    /// Samples still wanted in this round.
    wanted: u32,
}

impl Latency {
    /// Whether to time an attempt that starts now. Choosing at its end would favour the quick.
    #[inline]
    pub fn wants_sample(&mut self, now: Instant) -> bool {
        if self.round_ends.is_none_or(|at| at <= now) {
            (self.round_ends, self.wanted) = (Some(after(now, ROUND)), SAMPLES_A_ROUND);
        }
        self.wanted.checked_sub(1).map(|left| self.wanted = left).is_some()
    }

    pub fn on_success(&mut self, took: Duration, now: Instant) {
        let took = took.as_secs_f64();
        self.samples = self.samples.saturating_add(1);
        if self.sampled_at.replace(now).is_none() {
            (self.mean, self.deviation) = (took, took / 2.0);
        } else {
            self.deviation += ((took - self.mean).abs() - self.deviation) * GAIN;
            self.mean += (took - self.mean) * GAIN;
        }
    }

    pub fn mean(&self) -> Duration {
        seconds(self.mean)
    }

    /// Nearly every attempt is done within this time. `None` until one has succeeded.
    pub fn slow(&self) -> Option<Duration> {
        self.sampled_at.map(|_| seconds(self.mean + SPREAD * self.deviation))
    }

    /// Whether hardly any attempt that starts now would be done by `deadline`.
    pub fn rules_out(&self, deadline: Instant, now: Instant) -> bool {
        let (left, fast) = ((deadline - now).as_secs_f64(), self.mean - SPREAD * self.deviation);
        left == 0.0 || (left <= fast && self.is_sure(now))
    }

    /// How much of its `allowance` a call must keep for the attempt rather than spend waiting.
    ///
    /// A heavy tail puts `slow` far beyond what most calls need, so it takes half at most. Even the
    /// mean leaves a tenth, in which a limit that is only ramping up can reach the call.
    pub fn reserve(&self, allowance: Duration, now: Instant) -> Duration {
        let mean = if self.is_sure(now) { self.mean() } else { Duration::ZERO };
        self.slow().unwrap_or_default().min(allowance / 2).max(mean.min(allowance - allowance / 10))
    }

    fn is_sure(&self, now: Instant) -> bool {
        let fresh = |at| now < after(at, FRESH_FOR.max(self.mean()));
        self.samples >= FEWEST_SAMPLES && self.sampled_at.is_some_and(fresh)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_samples(millis: &[u64], now: Instant) -> Latency {
        let mut latency = Latency::default();
        for took in millis.iter().cycle().take(200) {
            latency.on_success(Duration::from_millis(*took), now);
        }
        latency
    }

    #[test]
    fn only_steady_and_recent_samples_rule_an_attempt_out() {
        let now = Instant::now();
        let rules_out = |millis, left, later| {
            after_samples(millis, now)
                .rules_out(now + later + Duration::from_millis(left), now + later)
        };
        assert!(rules_out(&[1000], 999, Duration::ZERO));
        assert!(!rules_out(&[1000], 1000, Duration::ZERO));
        assert!(!rules_out(&[1000], 1, FRESH_FOR));
        assert!(!rules_out(&[10, 2000], 1, Duration::ZERO));
        assert!(rules_out(&[10, 2000], 0, FRESH_FOR));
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
        let now = Instant::now();
        let latency = after_samples(&[5000, 10, 10, 10, 10], now);
        assert!(latency.slow() > Some(Duration::from_secs(4)));
        assert_eq!(latency.reserve(Duration::from_secs(4), now), Duration::from_secs(2));
    }

    #[test]
    fn a_call_that_usually_needs_most_of_its_time_keeps_that() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        assert_eq!(after_samples(&[750], now).reserve(second, now).as_millis(), 750);
        assert_eq!(after_samples(&[5000], now).reserve(second, now).as_millis(), 900);
        assert_eq!(after_samples(&[5000], now).reserve(second, now + FRESH_FOR).as_millis(), 500);
    }

    #[test]
    fn one_sample_allows_for_three_times_as_long() {
        let mut latency = Latency::default();
        latency.on_success(Duration::from_secs(4), Instant::now());
        assert_eq!(latency.slow(), Some(Duration::from_secs(12)));
    }
}
