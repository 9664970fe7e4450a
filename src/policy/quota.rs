//! A stated rate, kept by `governor` on a clock that we move.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::RateLimiter;
use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};

use super::after;

#[derive(Debug)]
pub(crate) struct Quota {
    limiter: RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    quota: governor::Quota,
    /// The moment up to which the limiter's clock has been moved.
    moved_to: Instant,
}

impl Quota {
    /// One call each `interval`, and `burst` at once. `None` if either is zero.
    pub fn new(interval: Duration, burst: u32, now: Instant) -> Option<Self> {
        let quota = governor::Quota::with_period(interval)?.allow_burst(NonZeroU32::new(burst)?);
        let limiter = RateLimiter::direct_with_clock(quota, FakeRelativeClock::default());
        Some(Self { limiter, quota, moved_to: now })
    }

    /// Calls a second.
    pub fn rate(&self) -> f64 {
        self.quota.replenish_interval().as_secs_f64().recip()
    }

    /// Takes a token, or says when there will be one.
    pub fn try_take(&mut self, now: Instant) -> Result<(), Instant> {
        self.advance(now - self.moved_to);
        self.moved_to = self.moved_to.max(now);
        let clock = self.limiter.clock();
        self.limiter.check().map_err(|denied| after(now, denied.wait_time_from(clock.now())))
    }

    /// Lets time pass. Beyond a full bucket more time changes nothing.
    pub fn advance(&mut self, time: Duration) {
        self.limiter.clock().advance(time.min(self.quota.burst_size_replenished_in()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_idle_or_freeze_gives_more_than_the_burst() {
        let interval = Duration::from_millis(200);
        let mut now = Instant::now();
        let mut quota = Quota::new(interval, 5, now).unwrap();
        assert_eq!(quota.rate(), 5.0);
        for (idle, frozen) in [(0, 0), (2, 0), (0, 3600), (3600, u64::MAX)] {
            now += Duration::from_secs(idle);
            quota.advance(Duration::from_secs(frozen));
            (0..5).for_each(|_| assert_eq!(quota.try_take(now), Ok(())));
            assert_eq!(quota.try_take(now), Err(now + interval));
        }
    }
}
