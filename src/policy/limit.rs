//! The concurrency limit, learned from throttles alone.
//!
//! A throttle says that the target holds exactly the other calls in flight, so the limit drops to
//! that number and no further. A throttle also comes back within one round trip, so slots that
//! have not been refused by then are real, however long their calls run. The limit therefore grows
//! by the clock, in doubling steps, and rests after each throttle before it tries one slot more.

use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::{after, before};

/// How long a step is given to draw a throttle, until throttles show that they take longer.
const SETTLE: Duration = Duration::from_millis(30);

/// A rest ends after this long if the successes that it waits for are slow to come.
const REST: Backoff = Backoff { base: Duration::from_secs(1), cap: Duration::from_secs(60) };

/// A rest waits for a round of successes, one from every slot, and after vain tries for more.
const MOST_ROUNDS: u32 = 2;

/// The least that a rest waits for. Fewer would draw more throttles at small limits; more would
/// leave a client that holds few of a shared target's slots slow to find those that others free.
const FEWEST_SUCCESSES: u32 = 5;

#[derive(Debug)]
pub(crate) struct Limiter {
    slots: u32,
    min: u32,
    max: u32,
    /// Slots that the next step adds.
    step: u32,
    /// When the next step may be taken. Unset until the slots first run out.
    step_at: Option<Instant>,
    settle: Duration,
    /// Successes that would end the rest early.
    successes_due: u32,
    /// Where the last throttle left the limit.
    ceiling: u32,
    /// Tries in a row that found no room above the ceiling.
    vain_tries: u32,
}

impl Limiter {
    pub fn new(min: u32, initial: u32, max: u32) -> Self {
        let slots = initial.clamp(min, max);
        Self {
            slots,
            min,
            max,
            step: slots,
            step_at: None,
            settle: SETTLE,
            successes_due: 0,
            ceiling: 0,
            vain_tries: 0,
        }
    }

    pub fn slots(&self) -> u32 {
        self.slots
    }

    /// Whether the last few steps all found room.
    #[cfg(feature = "lambda")]
    pub fn is_climbing(&self) -> bool {
        self.slots < self.max && (self.ceiling == 0 || self.step > 4)
    }

    /// Skips the first steps, unless a throttle has shown that there is no room for that.
    #[cfg(any(feature = "sqs", feature = "kinesis", feature = "dynamodb"))]
    pub fn start_at_least(&mut self, slots: u32) {
        if self.ceiling == 0 && self.slots < slots {
            self.slots = slots.min(self.max);
            self.step = self.slots;
        }
    }

    pub fn set_bounds(&mut self, min: u32, max: u32) {
        (self.min, self.max, self.slots) = (min, max, self.slots.clamp(min, max));
    }

    /// Adds slots that are known to be real.
    pub fn widen(&mut self, slots: u32) {
        self.slots = self.slots.saturating_add(slots).min(self.max);
    }

    /// When to look again whether the limit may grow.
    pub fn next_step(&self, now: Instant) -> Option<Instant> {
        self.step_at.filter(|_| self.slots < self.max).map(|at| at.max(after(now, self.settle)))
    }

    /// A call wants a slot and none is free. Grows if it is time, and says when it next might.
    pub fn on_full(&mut self, now: Instant) -> Option<Instant> {
        if self.slots == self.max {
            return None;
        }
        let due = *self.step_at.get_or_insert(after(now, self.settle));
        if now >= due {
            // After a lull, one slow throttle of long ago must not set the pace.
            if now - due > REST.cap {
                self.settle = SETTLE;
            }
            self.slots = self.slots.saturating_add(self.step).min(self.max);
            self.step = self.step.saturating_mul(2).min(self.slots);
            self.step_at = Some(after(now, self.settle));
            self.successes_due = 0;
        }
        self.step_at
    }

    /// The target gave a call a slot and finished it.
    pub fn on_finished(&mut self, now: Instant) {
        match self.successes_due {
            0 => {}
            1 => (self.successes_due, self.step_at) = (0, Some(now)),
            _ => self.successes_due -= 1,
        }
    }

    /// A call was refused after `took`, while `others` were in flight.
    pub fn on_throttle(&mut self, others: u32, took: Duration, now: Instant) {
        self.slots = self.slots.min(others).max(self.min);
        if self.step > 1 {
            let found_room = self.slots > self.ceiling.saturating_add(1);
            self.vain_tries = if found_room { 0 } else { self.vain_tries.saturating_add(1) };
        }
        self.ceiling = self.slots;
        self.step = 1;
        self.settle = took.saturating_mul(2).clamp(SETTLE, REST.base);
        self.step_at = Some(after(now, REST.ceiling(self.vain_tries)));
        let rounds = self.slots.saturating_mul(self.vain_tries.clamp(1, MOST_ROUNDS));
        self.successes_due = rounds.max(FEWEST_SUCCESSES);
    }

    /// Time passed that `now` does not show.
    pub fn on_thaw(&mut self, gap: Duration) {
        self.step_at = self.step_at.map(|at| before(at, gap.min(REST.cap)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit after each of `steps` chances to grow.
    fn grow(limiter: &mut Limiter, now: &mut Instant, steps: usize) -> Vec<u32> {
        let mut step = || {
            let next = limiter.on_full(*now);
            *now = next.unwrap_or(*now);
            limiter.slots()
        };
        (0..steps).map(|_| step()).collect()
    }

    #[test]
    fn it_doubles_by_the_clock_and_stays_at_its_maximum() {
        let (mut limiter, mut now) = (Limiter::new(1, 16, 200), Instant::now());
        assert_eq!(grow(&mut limiter, &mut now, 6), [16, 32, 64, 128, 200, 200]);
        for _ in 0..10_000 {
            limiter.on_finished(now);
            assert_eq!((limiter.on_full(now), limiter.slots()), (None, 200));
        }
    }

    #[test]
    fn a_throttle_leaves_the_other_calls_in_flight_within_the_bounds() {
        for (others, slots) in [(50, 50), (0, 4), (90, 64)] {
            let mut limiter = Limiter::new(4, 64, 100);
            limiter.on_throttle(others, Duration::ZERO, Instant::now());
            assert_eq!(limiter.slots(), slots);
        }
    }

    #[test]
    fn after_a_round_of_successes_it_tries_one_slot_and_then_speeds_up() {
        let (mut limiter, mut now) = (Limiter::new(1, 64, 1000), Instant::now());
        limiter.on_throttle(50, Duration::ZERO, now);
        for _ in 0..50 {
            limiter.on_full(now);
            assert_eq!(limiter.slots(), 50);
            limiter.on_finished(now);
        }
        assert_eq!(grow(&mut limiter, &mut now, 4), [51, 53, 57, 65]);
    }

    #[test]
    fn steps_wait_for_slow_throttles_until_a_lull() {
        for (lull, wait) in [(61, 400), (62, 30)] {
            let (mut limiter, now) = (Limiter::new(1, 64, 1000), Instant::now());
            limiter.on_throttle(50, Duration::from_millis(200), now);
            let later = now + Duration::from_secs(lull);
            assert_eq!(limiter.on_full(later), Some(later + Duration::from_millis(wait)));
        }
    }

    #[test]
    fn tries_that_find_no_room_come_ever_further_apart() {
        let (mut limiter, mut now) = (Limiter::new(1, 64, 1000), Instant::now());
        let rests = [(); 8].map(|()| {
            limiter.on_throttle(50, Duration::ZERO, now);
            let rest = limiter.on_full(now).unwrap() - now;
            now += rest;
            limiter.on_full(now);
            rest.as_secs()
        });
        assert_eq!(rests, [1, 2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn one_slot_more_is_no_room_found_but_two_are() {
        for (others, rest) in [(51, 2), (52, 1)] {
            let (mut limiter, mut now) = (Limiter::new(1, 64, 1000), Instant::now());
            limiter.on_throttle(50, Duration::ZERO, now);
            // The second throttle of a volley is no try.
            limiter.on_throttle(50, Duration::ZERO, now);
            assert_eq!(limiter.next_step(now), Some(now + REST.base));
            grow(&mut limiter, &mut now, 3);
            limiter.on_throttle(others, Duration::ZERO, now);
            limiter.on_thaw(REST.base / 2);
            assert_eq!(limiter.next_step(now), Some(now + REST.base * rest - REST.base / 2));
        }
    }

    #[test]
    fn it_is_climbing_before_a_throttle_and_after_three_good_steps_but_not_at_its_maximum() {
        let (mut limiter, mut now) = (Limiter::new(1, 2, 20), Instant::now());
        assert!(limiter.is_climbing());
        limiter.on_throttle(1, Duration::ZERO, now);
        let steps = [(); 6].map(|()| (grow(&mut limiter, &mut now, 1)[0], limiter.is_climbing()));
        assert_eq!(steps, [(1, false), (2, false), (4, false), (8, true), (16, true), (20, false)]);
        assert_eq!(limiter.next_step(now), None);
    }

    #[test]
    fn what_it_is_told_holds_within_its_bounds_and_never_against_a_throttle() {
        let mut limiter = Limiter::new(1, 16, 100);
        let mut slots_after = |change: fn(&mut Limiter)| {
            change(&mut limiter);
            limiter.slots()
        };
        assert_eq!(slots_after(|limiter| limiter.start_at_least(8)), 16);
        assert_eq!(slots_after(|limiter| limiter.start_at_least(500)), 100);
        assert_eq!(slots_after(|limiter| limiter.set_bounds(1, 50)), 50);
        assert_eq!(slots_after(|limiter| limiter.on_throttle(10, SETTLE, Instant::now())), 10);
        assert_eq!(slots_after(|limiter| limiter.start_at_least(40)), 10);
        assert_eq!(slots_after(|limiter| limiter.widen(5)), 15);
    }
}
