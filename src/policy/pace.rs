//! The rate, learned from rate throttles.
//!
//! A target's token bucket is empty at each throttle, so what it accepted between two throttles is
//! its true rate. The pacer drops a little below that, climbs slowly past it and then ever faster,
//! and stands aside when no throttle has stopped the climb.

use std::time::{Duration, Instant};

use super::{after, before, seconds};

/// The share of the measured rate at which the climb starts.
const START: f64 = 0.9;

/// The climb multiplies the rate by `exp(CLIMB * age²)`, and ends at `OLDEST`.
const CLIMB: f64 = 0.1;
const OLDEST: f64 = 10.0;

/// A unit of age is a second, or this many calls if they take longer.
const CALLS_PER_AGE: f64 = 5.0;

/// Calls a second. The first measurement is taken from few calls, so its floor is higher.
const SLOWEST: f64 = 1.0;
const SLOWEST_AT_FIRST: f64 = 10.0;

/// The meter covers the last one to two of these.
const WINDOW: Duration = Duration::from_secs(1);

/// Timers fire late. Up to this much lateness is made up for.
const SLACK: Duration = Duration::from_millis(10);

#[derive(Debug)]
struct Cut {
    at: Instant,
    /// Calls a second.
    rate: f64,
    /// The seconds over which `rate` was measured.
    span: f64,
    /// Throttles that are still on their way back cannot take `rate` below this.
    floor: f64,
    next_send: Instant,
}

impl Cut {
    fn rate_at(&self, now: Instant) -> Option<f64> {
        let age = (now - self.at).as_secs_f64() * (self.rate / CALLS_PER_AGE).min(1.0);
        (age < OLDEST).then(|| self.rate * START * (CLIMB * age * age).exp())
    }
}

#[repr(C)]
#[derive(Debug)]
pub(crate) struct Pacer {
    /// Calls sent since `since` and not known to be throttled.
    accepted: f64,
    since: Instant,
    /// Two windows after `since`.
    full_at: Instant,
    cut: Option<Cut>,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Self { accepted: 0.0, since: now, full_at: after(now, 2 * WINDOW), cut: None }
    }

    pub fn is_pacing(&self) -> bool {
        self.cut.is_some()
    }

    /// Calls a second, while pacing.
    pub fn rate(&self, now: Instant) -> Option<f64> {
        self.cut.as_ref()?.rate_at(now)
    }

    /// When the next attempt may go, if not now.
    pub fn shut_until(&self, now: Instant) -> Option<Instant> {
        self.cut.as_ref().map(|cut| cut.next_send).filter(|next| now < *next)
    }

    #[inline]
    pub fn on_send(&mut self, now: Instant) {
        if now > self.full_at {
            self.forget(now);
        }
        self.accepted += 1.0;
        if self.is_pacing() {
            self.space_out(now);
        }
    }

    /// An attempt sent at `sent_at` was refused for its rate.
    pub fn on_throttle(&mut self, sent_at: Instant, now: Instant) {
        if let Some(cut) = self.cut.as_mut().filter(|cut| sent_at < cut.at) {
            // The last measurement counted this attempt as accepted.
            cut.rate = (cut.rate - cut.span.recip()).max(cut.floor);
            return;
        }
        self.accepted = (self.accepted - 1.0).max(0.0);
        let elapsed = now - self.since;
        let (span, floor, ceiling) = match &mut self.cut {
            None => (elapsed.max(WINDOW), SLOWEST_AT_FIRST, f64::INFINITY),
            Some(cut) if self.accepted == 0.0 => {
                // A target that accepts nothing has no rate to learn. Only the climb starts over.
                cut.at = now;
                return;
            }
            Some(cut) => {
                let ceiling = cut.rate_at(now).unwrap_or(f64::INFINITY);
                (elapsed, (cut.rate / 2.0).max(SLOWEST), ceiling)
            }
        };
        let span = span.as_secs_f64();
        let rate = (self.accepted / span).min(ceiling).max(floor);
        let next_send = after(now, seconds(rate.recip()));
        self.cut = Some(Cut { at: now, rate, span, floor, next_send });
        self.count_from(now, 0.0);
    }

    /// Time passed that `now` does not show.
    pub fn on_thaw(&mut self, gap: Duration) {
        if let Some(cut) = &mut self.cut {
            (cut.at, cut.next_send) = (before(cut.at, gap), before(cut.next_send, gap));
        }
    }

    /// Keeps one window's worth of the count.
    fn forget(&mut self, now: Instant) {
        let last_window = self.accepted * WINDOW.div_duration_f64(now - self.since);
        self.count_from(before(now, WINDOW), last_window);
    }

    fn count_from(&mut self, since: Instant, accepted: f64) {
        (self.accepted, self.since, self.full_at) = (accepted, since, after(since, 2 * WINDOW));
    }

    fn space_out(&mut self, now: Instant) {
        let Some(cut) = &mut self.cut else { return };
        match cut.rate_at(now) {
            Some(rate) => {
                cut.next_send = after(cut.next_send.max(before(now, SLACK)), seconds(rate.recip()))
            }
            None => self.cut = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pacer that sent `sent` calls at once, of which `refused` were throttled.
    fn throttled(sent: u32, refused: u32) -> (Pacer, Instant) {
        let start = Instant::now();
        let (mut pacer, now) = (Pacer::new(start), start + SLACK);
        (0..sent).for_each(|_| pacer.on_send(start));
        assert_eq!((pacer.rate(start), pacer.shut_until(start)), (None, None));
        (0..refused).for_each(|_| pacer.on_throttle(start, now));
        (pacer, now)
    }

    #[test]
    fn a_volley_of_throttles_is_one_measurement() {
        let (pacer, now) = throttled(300, 200);
        assert_eq!(pacer.rate(now), Some(100.0 * START));
    }

    #[test]
    fn it_climbs_past_the_measured_rate_and_then_stands_aside() {
        let (pacer, now) = throttled(101, 1);
        let rate = |seconds| pacer.rate(now + Duration::from_secs(seconds)).map(f64::round);
        assert_eq!([1, 2, 5, 10].map(rate), [Some(99.0), Some(134.0), Some(1096.0), None]);
    }

    #[test]
    fn a_target_that_accepts_nothing_does_not_grind_the_rate_down() {
        let (mut pacer, mut now) = throttled(101, 1);
        for _ in 0..100 {
            now += WINDOW;
            pacer.on_send(now);
            pacer.on_throttle(now, now + SLACK);
        }
        assert_eq!(pacer.rate(now + SLACK), Some(100.0 * START));
    }

    #[test]
    fn a_freeze_counts_as_time_without_throttles() {
        let (mut pacer, now) = throttled(101, 1);
        pacer.on_thaw(Duration::from_secs(10));
        assert_eq!((pacer.rate(now), pacer.shut_until(now)), (None, None));
    }

    #[test]
    fn sends_are_spaced_out_until_it_stands_aside() {
        let (mut pacer, now) = throttled(101, 1);
        let first = now + Duration::from_millis(10);
        assert_eq!((pacer.shut_until(now), pacer.shut_until(first)), (Some(first), None));
        pacer.on_send(first);
        assert_eq!((pacer.shut_until(first).unwrap() - first).as_millis(), 11);
        assert!(pacer.is_pacing());
        pacer.on_send(now + 10 * WINDOW);
        assert!(!pacer.is_pacing());
    }

    #[test]
    fn a_later_throttle_measures_the_rate_again_and_at_most_halves_it() {
        for (accepted, rate) in [(160, 80.0), (20, 50.0)] {
            let (mut pacer, now) = throttled(101, 1);
            (0..=accepted).for_each(|_| pacer.on_send(now));
            pacer.on_throttle(now, now + 2 * WINDOW);
            assert_eq!(pacer.rate(now + 2 * WINDOW), Some(rate * START));
        }
    }

    #[test]
    fn the_first_measurement_leaves_out_what_was_sent_long_before() {
        let start = Instant::now();
        let (mut pacer, now) = (Pacer::new(start), start + 10 * WINDOW);
        (0..1000).for_each(|_| pacer.on_send(start));
        (0..51).for_each(|_| pacer.on_send(now));
        pacer.on_throttle(now, now);
        assert_eq!(pacer.rate(now), Some(150.0 * START));
    }

    #[test]
    fn a_slow_pace_ages_by_its_calls() {
        let now = Instant::now();
        let cut = Cut { at: now, rate: 2.5, span: 1.0, floor: 1.0, next_send: now };
        assert_eq!([19, 20].map(|age| cut.rate_at(now + age * WINDOW).is_some()), [true, false]);
    }
}
