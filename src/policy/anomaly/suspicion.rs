//! Whether one key's calls keep going wrong while the others' go well.

use std::time::{Duration, Instant};

use crate::policy::after;
use crate::policy::backoff::Backoff;

/// A bad result adds one to the score and a good one halves it. The top is low enough for one
/// good result to clear a key.
const SUSPECT_AT: u8 = 5;
const TOP_SCORE: u8 = 2 * SUSPECT_AT - 1;

/// Meanwhile the other keys must have had this many good results, and this many for each bad one.
/// Otherwise it is the function that is failing, and not the key.
const FEWEST_GOOD: u32 = 10;
const GOOD_FOR_EACH_BAD: u32 = 3;

/// The time until a suspect's next sample, which grows with each that it has had.
const SAMPLE_BACKOFF: Backoff =
    Backoff { base: Duration::from_secs(5), cap: Duration::from_secs(60) };

/// Running counts of results. They wrap, and only differences mean anything.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    good: u32,
    bad: u32,
}

impl Tally {
    pub fn add(&mut self, good: bool) {
        let count = if good { &mut self.good } else { &mut self.bad };
        *count = count.wrapping_add(1);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Suspicion {
    score: u8,
    samples: u8,
    /// Everyone's tally when the score left zero, plus this key's results since.
    baseline: Tally,
    /// Set while the key is a suspect.
    next_sample: Option<Instant>,
}

impl Suspicion {
    pub fn is_clear(&self) -> bool {
        self.score == 0
    }

    pub fn is_suspect(&self) -> bool {
        self.next_sample.is_some()
    }

    /// Whether the key's next call should be kept out. A sample waits until the key is `idle`, so a
    /// suspect holds one slot at most.
    pub fn blocks(&self, idle: bool, now: Instant) -> bool {
        self.next_sample.is_some_and(|due| now < due || !idle)
    }

    pub fn on_send(&mut self, now: Instant) {
        if self.next_sample.is_some_and(|due| due <= now) {
            self.samples = self.samples.saturating_add(1);
            self.next_sample = Some(after(now, SAMPLE_BACKOFF.ceiling(self.samples.into())));
        }
    }

    pub fn on_result(&mut self, good: bool, everyone: &mut Tally, now: Instant) {
        if self.is_clear() {
            self.baseline = *everyone;
            self.samples = 0;
        }
        // What a known suspect does is no news about the function.
        if !self.is_suspect() {
            everyone.add(good);
            self.baseline.add(good);
        }
        if good {
            self.score /= 2;
            self.next_sample = None;
            return;
        }
        self.score = (self.score + 1).min(TOP_SCORE);
        let others_good = everyone.good.wrapping_sub(self.baseline.good);
        let others_bad = everyone.bad.wrapping_sub(self.baseline.bad);
        let stands_out =
            others_good >= FEWEST_GOOD.max(others_bad.saturating_mul(GOOD_FOR_EACH_BAD));
        if self.score >= SUSPECT_AT && stands_out {
            self.next_sample.get_or_insert(after(now, SAMPLE_BACKOFF.ceiling(self.samples.into())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key that has had `bad` results, with these results of other keys before each.
    fn after_bad(bad: u32, others: &[bool], now: Instant) -> Suspicion {
        let mut suspicion = Suspicion::default();
        let mut everyone = Tally::default();
        for _ in 0..bad {
            others.iter().for_each(|good| everyone.add(*good));
            suspicion.on_result(false, &mut everyone, now);
        }
        suspicion
    }

    #[test]
    fn a_key_is_a_suspect_only_if_it_keeps_failing_and_the_others_do_not() {
        let now = Instant::now();
        assert!(after_bad(5, &[true; 3], now).blocks(true, now));
        assert!(!after_bad(4, &[true; 30], now).blocks(true, now));
        assert!(!after_bad(100, &[], now).blocks(true, now));
        assert!(!after_bad(100, &[true, true, false], now).blocks(true, now));
    }

    #[test]
    fn samples_go_one_at_a_time_ever_further_apart_and_a_good_one_clears_the_key() {
        let mut now = Instant::now();
        let mut suspicion = after_bad(100, &[true], now);
        for seconds in [5, 10, 20, 40, 60, 60] {
            assert!(suspicion.blocks(true, now + Duration::from_secs(seconds - 1)));
            now += Duration::from_secs(seconds);
            assert!(suspicion.blocks(false, now) && !suspicion.blocks(true, now));
            suspicion.on_send(now);
            suspicion.on_result(false, &mut Tally::default(), now);
        }
        suspicion.on_result(true, &mut Tally::default(), now);
        assert!(!suspicion.blocks(false, now));
    }

    #[test]
    fn one_good_result_halves_the_score_and_a_suspect_is_no_news_of_the_function() {
        let now = Instant::now();
        let mut everyone = Tally::default();
        let mut suspicion = after_bad(100, &[true], now);
        assert_eq!((suspicion.score, suspicion.is_suspect()), (9, true));
        suspicion.on_result(true, &mut everyone, now);
        assert_eq!((suspicion.score, suspicion.is_suspect(), everyone.good), (4, false, 0));
        suspicion.on_result(true, &mut everyone, now);
        assert_eq!((suspicion.score, everyone.good), (2, 1));
    }
}
