//! The rate, learned from rate throttles.
//!
//! A target's token bucket is empty at each throttle, so what it accepted between two throttles is
//! its true rate. The pacer drops a little below that, climbs slowly past it and then ever faster,
//! and stops pacing if no throttle has ended the climb.
//!
//! A bucket that we have to ourselves cannot run dry below its rate, so a throttle there
//! contradicts the pace.

use std::time::{Duration, Instant};

use super::trust::{Bypass, CLUSTER_THRESHOLD, Fit, LimitAction, SURPLUS, Throttled, Trust};
use super::{ROUND_TRIP, after, before, seconds};

/// The share of the measured rate at which the climb starts. It refills the bucket a little.
const START_SHARE: f64 = 0.9;

/// The climb multiplies the rate by `exp(CLIMB_RATE * age²)`, so it passes the measured rate after a
/// second. It ends at `MAX_AGE`, by when it has grown 20,000-fold.
const CLIMB_RATE: f64 = 0.1;
const MAX_AGE: f64 = 10.0;

/// Services state their rates by the second. The count covers the last one to two of these, and
/// the pace is never below one call in each.
const WINDOW: Duration = Duration::from_secs(1);

/// Timers fire late. Up to this much lateness is made up for.
const SLACK: Duration = Duration::from_millis(10);

#[derive(Debug)]
struct Pace {
    at: Instant,
    /// Calls a second.
    rate: f64,
    /// How much of `rate` each accepted attempt accounts for.
    share_of_one: f64,
    /// Throttles that are still on their way back cannot take `rate` below this.
    floor: f64,
    next_send: Instant,
}

impl Pace {
    fn rate_at(&self, now: Instant) -> Option<f64> {
        // A slow pace ages by its calls, so that it too makes a few between two throttles.
        let age = (now - self.at).as_secs_f64() * (self.rate / CLUSTER_THRESHOLD as f64).min(1.0);
        (age < MAX_AGE).then(|| self.rate * START_SHARE * (CLIMB_RATE * age * age).exp())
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
    current: Option<Pace>,
    trust: Trust,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        let full_at = after(now, 2 * WINDOW);
        Self { accepted: 0.0, since: now, full_at, current: None, trust: Trust::new() }
    }

    pub fn is_pacing(&self) -> bool {
        self.current.is_some()
    }

    /// Calls a second, while pacing.
    pub fn rate(&self, now: Instant) -> Option<f64> {
        self.current.as_ref()?.rate_at(now)
    }

    /// When the next attempt may go, if not now.
    pub fn blocked_until(&self, bypass: Bypass, now: Instant) -> Option<Instant> {
        let next_send = self.current.as_ref()?.next_send;
        (now < next_send && !self.trust.allows(bypass)).then_some(next_send)
    }

    pub fn is_doubted(&self) -> bool {
        self.is_pacing() && self.trust.is_doubted()
    }

    /// Whether the target took any of the attempts that were sent before this one, and since the
    /// last measurement. If not, there is no rate to learn.
    pub fn can_measure(&self, throttled: &Throttled) -> bool {
        let is_measured = self.is_pacing() && throttled.sent_at <= self.since;
        is_measured || self.accepted > f64::from(throttled.later) + 1.0
    }

    #[inline]
    pub fn on_send(&mut self, now: Instant) {
        if now > self.full_at {
            self.slide_window(now);
        }
        self.accepted += 1.0;
        if self.is_pacing() {
            self.space_out(now);
        }
    }

    /// An attempt was refused for its rate.
    pub fn on_throttle(&mut self, throttled: &Throttled, now: Instant) -> LimitAction {
        if let Some(current) = self.current.as_mut().filter(|_| throttled.sent_at <= self.since) {
            // The last measurement counted this attempt as accepted.
            current.rate = (current.rate - current.share_of_one).max(current.floor);
            return if self.trust.is_doubted() {
                LimitAction::Ignore
            } else {
                LimitAction::Confirm
            };
        }
        let can_measure = self.can_measure(throttled);
        self.accepted = (self.accepted - 1.0).max(0.0);
        let measured = self.measure(now);
        let pace = self.rate(now).unwrap_or(f64::INFINITY);
        // Even the newest call would wait longer for its turn than for a refusal.
        let is_costly = throttled.allowed.is_some() && seconds(measured.rate.recip()) > ROUND_TRIP;
        let is_too_slow =
            self.accepted * measured.share_of_one * WINDOW.as_secs_f64() < START_SHARE;
        let fit = match &self.current {
            _ if !can_measure || is_costly || is_too_slow => Fit::Unavoidable,
            Some(current) if pace < current.rate => Fit::Contradicts,
            _ => Fit::Agrees,
        };
        let action = self.trust.on_throttle(throttled, fit);
        let eased = measured.rate * (1.0 + SURPLUS);
        match action {
            LimitAction::Start | LimitAction::Confirm => {
                let mut ceiling = f64::INFINITY;
                if action == LimitAction::Confirm {
                    ceiling = pace;
                    self.trust.on_confirmed();
                }
                self.current = Some(Pace { rate: measured.rate.min(ceiling), ..measured });
                self.count_from(now, 0.0);
            }
            LimitAction::Ease if can_measure && eased < pace => {
                self.current =
                    Some(Pace { rate: eased / START_SHARE, share_of_one: 0.0, ..measured });
            }
            LimitAction::Ease | LimitAction::Ignore => {}
        }
        action
    }

    /// A pace at the rate that the target has accepted.
    fn measure(&self, now: Instant) -> Pace {
        let elapsed = now - self.since;
        // At first the bucket may have been full, and it is taken to hold a window's worth.
        let span = elapsed.max(if self.is_pacing() { SLACK } else { WINDOW });
        let share_of_one = span.as_secs_f64().recip();
        let slowest = WINDOW.as_secs_f64().recip();
        let floor = self.current.as_ref().map_or(0.0, |current| current.rate / 2.0).max(slowest);
        let rate = (self.accepted * share_of_one).max(floor);
        Pace { at: now, rate, share_of_one, floor, next_send: after(now, seconds(rate.recip())) }
    }

    /// Time passed that `now` does not show.
    pub fn on_thaw(&mut self, gap: Duration) {
        if let Some(current) = &mut self.current {
            current.at = before(current.at, gap);
            current.next_send = before(current.next_send, gap);
        }
    }

    /// Keeps one window's worth of the count.
    fn slide_window(&mut self, now: Instant) {
        let last_window = self.accepted * WINDOW.div_duration_f64(now - self.since);
        self.count_from(before(now, WINDOW), last_window);
    }

    fn count_from(&mut self, since: Instant, accepted: f64) {
        self.accepted = accepted;
        self.since = since;
        self.full_at = after(since, 2 * WINDOW);
    }

    fn space_out(&mut self, now: Instant) {
        let Some(current) = &mut self.current else { return };
        match current.rate_at(now) {
            Some(rate) => {
                // Attempts that pass the pace use up the queue's turns, but run up no long debt.
                let interval = seconds(rate.recip());
                let latest = after(now, interval.saturating_mul(CLUSTER_THRESHOLD as u32));
                current.next_send =
                    after(current.next_send.max(before(now, SLACK)), interval).min(latest);
            }
            None => {
                self.current = None;
                self.trust.on_outgrown();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn throttle(pacer: &mut Pacer, sent_at: Instant, now: Instant) {
        pacer.on_throttle(&Throttled::clustered(0, sent_at), now);
    }

    /// A pacer that sent `sent` calls at once, of which `refused` were throttled.
    fn throttled(sent: u32, refused: u32) -> (Pacer, Instant) {
        let start = Instant::now();
        let mut pacer = Pacer::new(start);
        let now = start + SLACK;
        (0..sent).for_each(|_| pacer.on_send(start));
        assert_eq!((pacer.rate(start), pacer.blocked_until(Bypass::None, start)), (None, None));
        (0..refused).for_each(|_| throttle(&mut pacer, start, now));
        (pacer, now)
    }

    #[test]
    fn a_volley_of_throttles_is_one_measurement() {
        let (pacer, now) = throttled(300, 200);
        assert_eq!(pacer.rate(now), Some(100.0 * START_SHARE));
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
            throttle(&mut pacer, now, now + SLACK);
        }
        assert!(pacer.rate(now + SLACK).is_none_or(|rate| rate >= 100.0 * START_SHARE));
    }

    #[test]
    fn a_freeze_counts_as_time_without_throttles() {
        let (mut pacer, now) = throttled(101, 1);
        pacer.on_thaw(Duration::from_secs(10));
        assert_eq!((pacer.rate(now), pacer.blocked_until(Bypass::None, now)), (None, None));
    }

    #[test]
    fn sends_are_spaced_out_until_it_stands_aside() {
        let (mut pacer, now) = throttled(101, 1);
        let first = now + Duration::from_millis(10);
        assert_eq!(
            (pacer.blocked_until(Bypass::None, now), pacer.blocked_until(Bypass::None, first)),
            (Some(first), None)
        );
        pacer.on_send(first);
        assert_eq!((pacer.blocked_until(Bypass::None, first).unwrap() - first).as_millis(), 11);
        assert!(pacer.is_pacing());
        pacer.on_send(now + 10 * WINDOW);
        assert!(!pacer.is_pacing());
    }

    #[test]
    fn a_later_throttle_measures_the_rate_again_and_at_most_halves_it() {
        for (accepted, rate) in [(160, 80.0), (20, 50.0)] {
            let (mut pacer, now) = throttled(101, 1);
            (0..=accepted).for_each(|_| pacer.on_send(now + SLACK));
            throttle(&mut pacer, now + SLACK, now + 2 * WINDOW);
            assert_eq!(pacer.rate(now + 2 * WINDOW), Some(rate * START_SHARE));
        }
    }

    #[test]
    fn the_first_measurement_leaves_out_what_was_sent_long_before() {
        let start = Instant::now();
        let mut pacer = Pacer::new(start);
        let now = start + 10 * WINDOW;
        (0..1000).for_each(|_| pacer.on_send(start));
        (0..51).for_each(|_| pacer.on_send(now));
        throttle(&mut pacer, now, now);
        assert_eq!(pacer.rate(now), Some(150.0 * START_SHARE));
    }

    #[test]
    fn a_slow_pace_ages_by_its_calls() {
        let now = Instant::now();
        let current = Pace { at: now, rate: 2.0, share_of_one: 1.0, floor: 1.0, next_send: now };
        assert_eq!(
            [19, 20].map(|age| current.rate_at(now + age * WINDOW).is_some()),
            [true, false]
        );
    }

    #[test]
    fn a_throttle_below_the_measured_rate_lets_new_calls_pass() {
        let (mut pacer, now) = throttled(101, 1);
        let soon = now + WINDOW / 10;
        (0..9).for_each(|_| pacer.on_send(soon));
        assert!(pacer.blocked_until(Bypass::Doubted, soon).is_some());
        throttle(&mut pacer, soon, soon);
        assert_eq!(pacer.blocked_until(Bypass::Doubted, soon), None);
        assert!(pacer.blocked_until(Bypass::None, soon).is_some());
    }
}
