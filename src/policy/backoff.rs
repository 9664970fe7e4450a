//! Exponential backoff with full jitter.

use std::time::Duration;

use super::seconds;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub base: Duration,
    pub cap: Duration,
}

impl Backoff {
    /// The longest delay after `earlier` delays have been taken.
    pub fn ceiling(self, earlier: u32) -> Duration {
        seconds(self.base.as_secs_f64() * f64::from(earlier).exp2()).min(self.cap)
    }

    /// A delay between zero and the ceiling. The cap comes first, so draws never pile up on it.
    pub fn delay(self, earlier: u32, jitter: f64) -> Duration {
        let ceiling = self.ceiling(earlier);
        ceiling.mul_f64(jitter).min(ceiling)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn backoff(base_ms: u64, cap_ms: u64) -> Backoff {
        Backoff { base: Duration::from_millis(base_ms), cap: Duration::from_millis(cap_ms) }
    }

    fn draws(backoff: Backoff, earlier: u32) -> Vec<Duration> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..1000).map(|_| backoff.delay(earlier, rng.f64())).collect()
    }

    #[test]
    fn the_ceiling_doubles_from_the_base() {
        let ceilings = [0, 1, 2, 3].map(|n| backoff(100, 500).ceiling(n).as_millis());
        assert_eq!(ceilings, [100, 200, 400, 500]);
    }

    #[test]
    fn the_ceiling_stays_at_the_cap_however_many_attempts_pass() {
        for backoff in [backoff(1000, 10), backoff(30, 1000), backoff(2000, 300_000)] {
            for earlier in [39, 62, 64, 100, 10_000, u32::MAX] {
                assert_eq!(backoff.ceiling(earlier), backoff.cap);
            }
        }
    }

    #[test]
    fn draws_do_not_pile_up_on_the_cap() {
        let near_cap = draws(backoff(100, 500), 10).iter().filter(|d| d.as_millis() >= 495).count();
        assert!(near_cap < 30, "{near_cap} of 1,000 draws are in the top hundredth");
    }

    #[test]
    fn the_spread_scales_with_the_delay() {
        let mut tenths = [0; 10];
        for delay in draws(backoff(100, 60_000), 12) {
            tenths[delay.as_secs() as usize / 6] += 1;
        }
        assert!(tenths.iter().all(|n| (60..140).contains(n)), "{tenths:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_delay_exceeds_its_cap(
            base in prop_oneof![any::<Duration>(), (1..u64::MAX).prop_map(Duration::from_nanos)],
            cap in prop_oneof![any::<Duration>(), (1..1u64 << 40).prop_map(Duration::from_nanos)],
            earlier in prop_oneof![0..70u32, any::<u32>()],
            jitter in prop_oneof![0.0..1.0, Just(1.0 - f64::EPSILON)],
        ) {
            let delay = Backoff { base, cap }.delay(earlier, jitter);
            prop_assert!(delay <= cap);
        }
    }
}
