//! When a call gives up on a target that makes no progress.
//!
//! A call has a patience. It gives up once that much time has passed in one of these ways:
//!
//! - The target has throttled every attempt, of any call, and runs none.
//! - The target has answered no attempt, although even the longest would have ended.
//! - The call itself has been backing off, as one for a hot key does while others succeed.

use std::time::{Duration, Instant};

use super::{EVIDENCE_TTL, after, before};

/// An attempt in flight counts as progress for this long, which no Lambda function exceeds.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(1800);

/// Throttles that are further apart are not one streak. A waiting call tries well within this time.
const LONGEST_GAP: Duration = Duration::from_secs(EVIDENCE_TTL.as_secs() / 4);

/// Throttles in a row, during which the target has accepted nothing.
#[derive(Clone, Copy, Debug)]
struct Streak {
    first: Instant,
    last: Instant,
}

/// What a target has shown of its progress.
#[derive(Debug)]
pub(crate) struct Progress {
    /// When it last gave an answer other than a throttle.
    answered_at: Instant,
    streak: Option<Streak>,
}

impl Progress {
    pub fn new(now: Instant) -> Self {
        Self { answered_at: now, streak: None }
    }

    /// The target gave an answer other than a throttle, at a known time or not.
    #[inline]
    pub fn on_answer(&mut self, at: Option<Instant>) {
        if let Some(at) = at {
            self.answered_at = at;
        }
        if self.streak.is_some() {
            self.streak = None;
        }
    }

    /// The target throttled an attempt while it was `running` so many others.
    pub fn on_throttle(&mut self, running: u32, now: Instant) {
        let first = self.streak(now).map_or(now, |streak| streak.first);
        self.streak = (running == 0).then_some(Streak { first, last: now });
    }

    /// Time passed that `now` does not show.
    pub fn on_thaw(&mut self, gap: Duration) {
        if let Some(streak) = &mut self.streak {
            streak.first = before(streak.first, gap);
            streak.last = before(streak.last, gap);
        }
    }

    /// When a call that `started` then should ask again. `None` if it should give up.
    ///
    /// A streak counts from its own start and not from the call's, so calls to a target that is
    /// known to be stuck do not each wait it out.
    pub fn wait_until(
        &self,
        patience: Duration,
        started: Instant,
        in_flight: u32,
        now: Instant,
    ) -> Option<Instant> {
        let silent_since = started.max(self.answered_at);
        if in_flight > 0 && after(after(silent_since, patience), LONGEST_ATTEMPT) <= now {
            return None;
        }
        let Some(streak) = self.streak(now) else { return Some(after(now, patience)) };
        let runs_out = after(streak.first, patience);
        if now < runs_out {
            return Some(runs_out);
        }
        // What is in flight is either long work or the next throttle.
        let may_be_working = in_flight > 0 && streak.last < runs_out;
        may_be_working.then(|| after(now, patience / 4))
    }

    fn streak(&self, now: Instant) -> Option<Streak> {
        self.streak.filter(|streak| now - streak.last < LONGEST_GAP)
    }
}

/// Whether a call that has `backed_off` for so long should give up.
pub(crate) fn has_backed_off_enough(backed_off: Duration, patience: Option<Duration>) -> bool {
    patience.is_some_and(|patience| backed_off >= patience)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(8);

    #[test]
    fn a_streak_of_throttles_ends_even_a_new_call_until_an_answer_or_a_gap_breaks_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut progress = Progress::new(start);
        progress.on_throttle(0, at(0));
        progress.on_throttle(0, at(7));
        assert_eq!(progress.wait_until(PATIENCE, at(7), 0, at(7)), Some(at(8)));
        assert_eq!(progress.wait_until(PATIENCE, at(8), 0, at(8)), None);
        assert_eq!(progress.wait_until(PATIENCE, at(8), 1, at(8)), Some(at(10)));

        progress.on_throttle(0, at(9));
        assert_eq!(progress.wait_until(PATIENCE, at(9), 1, at(9)), None);
        assert_eq!(progress.wait_until(PATIENCE, at(24), 0, at(24)), Some(at(32)));
        progress.on_answer(Some(at(10)));
        assert_eq!(progress.wait_until(PATIENCE, at(9), 0, at(10)), Some(at(18)));
    }

    #[test]
    fn an_attempt_in_flight_is_progress_for_half_an_hour() {
        let start = Instant::now();
        let progress = Progress::new(start);
        let end = start + LONGEST_ATTEMPT + PATIENCE;
        assert!(progress.wait_until(PATIENCE, start, 1, end - PATIENCE).is_some());
        assert_eq!(progress.wait_until(PATIENCE, start, 1, end), None);
    }
}
