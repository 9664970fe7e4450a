//! Learns what traffic is usual, by key and in bounded memory, and spots what is not.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, Instant};

use super::histogram::Histogram;
use super::suspicion::{Suspicion, Tally};
use super::{after, seconds};

/// Only keys with calls under way or something against them are kept: this many, and as many again
/// that have not been heard of since the table last filled.
const GENERATION: usize = 14_000;

/// A call is slow at this multiple of the third quartile, and never below the floor.
const SLOW_FACTOR: f64 = 5.0;
pub(crate) const SLOW_FLOOR: Duration = Duration::from_secs(1);

/// A size is unusual at this multiple of the 99th percentile, and never below the floor.
const SIZE_FACTOR: f64 = 16.0;
const SIZE_FLOOR: f64 = 16.0 * 1024.0;

/// Samples that are needed first. A slow key may fill every slot before many calls have finished.
const FEWEST_DURATIONS: u32 = 16;
const FEWEST_SIZES: u32 = 200;

/// One in this many unusual sizes is learned from. So they stay unusual until they are about a
/// sixth of the traffic, instead of becoming the 99th percentile themselves.
const UNUSUAL_DISCOUNT: u32 = 16;

/// A key with unusual sizes gets a sample through this often. If it goes well, the key may send
/// sizes up to `SIZE_LEEWAY` times as large.
const SIZE_SAMPLE_EVERY: Duration = Duration::from_secs(60);
const SIZE_LEEWAY: usize = 4;

/// A noisy key has this multiple of the calls under way that the other busy keys have on average.
const NOISY_FACTOR: u64 = 4;

/// A key can crowd out others only if another has been seen within this time.
const COMPANY: Duration = Duration::from_secs(10);

/// The hash of a key.
pub(crate) type KeyId = u64;

/// What is out of the ordinary about one payload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Signs {
    pub noisy: bool,
    pub failing: bool,
    pub slow: bool,
    pub unusual_size: bool,
}

/// A call that the function finished.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Finished {
    pub size: usize,
    pub took: Duration,
    pub ok: bool,
    pub slow: bool,
}

#[derive(Debug, Default)]
struct Key {
    under_way: u32,
    failing: Suspicion,
    slow: Suspicion,
    next_size_sample: Option<Instant>,
    /// The largest unusual size that went well.
    proven_size: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Anomalies {
    young: HashMap<KeyId, Key>,
    old: HashMap<KeyId, Key>,
    /// Calls under way, and keys that have any, among the keys that are kept.
    under_way: u32,
    busy_keys: u32,
    /// The last key seen, and when one that differs from it was.
    last_key: Option<(KeyId, Instant)>,
    other_key_at: Option<Instant>,
    failures: Tally,
    delays: Tally,
    /// Milliseconds.
    durations: Histogram,
    sizes: Histogram,
    unusual_sizes: u32,
}

impl Anomalies {
    /// Looks at a payload that has just arrived. If the line is full, `crowd` is the number of
    /// calls under way from which one key can be the cause.
    pub fn assess(
        &mut self,
        id: Option<KeyId>,
        size: usize,
        crowd: Option<u32>,
        now: Instant,
    ) -> Signs {
        let unusual_size = self.is_unusual(size);
        self.unusual_sizes = (self.unusual_sizes + u32::from(unusual_size)) % UNUSUAL_DISCOUNT;
        if !unusual_size || self.unusual_sizes == 0 {
            self.sizes.record(size as f64);
        }
        let Some(id) = id else { return Signs { unusual_size, ..Signs::default() } };
        if let Some((_, at)) = self.last_key.replace((id, now)).filter(|(last, _)| *last != id) {
            self.other_key_at = Some(at);
        }
        let company = self.other_key_at.is_some_and(|at| now < after(at, COMPANY));
        let under_way = self.under_way;
        let busy_keys = self.busy_keys;
        self.update(id, |key, _| {
            let own = key.under_way;
            let idle = key.under_way == 0;
            let other_keys = u64::from(busy_keys.saturating_sub(1).max(1));
            let far_ahead =
                u64::from(own) * other_keys >= NOISY_FACTOR * u64::from(under_way - own);
            Signs {
                noisy: crowd.is_some_and(|crowd| own >= crowd) && company && far_ahead,
                failing: key.failing.bars(idle, now),
                slow: key.slow.bars(idle, now),
                unusual_size: unusual_size && key.bars_size(size, now),
            }
        })
    }

    /// The time after which an attempt is slow, once enough have been seen.
    pub fn slow_after(&self) -> Option<Duration> {
        Some(
            seconds(self.durations.quantile(0.75, FEWEST_DURATIONS)? / 1000.0 * SLOW_FACTOR)
                .max(SLOW_FLOOR),
        )
    }

    /// A call goes to the main line.
    pub fn on_send(&mut self, id: KeyId, now: Instant) {
        self.update(id, |key, _| {
            key.under_way += 1;
            key.failing.on_send(now);
            key.slow.on_send(now);
        });
    }

    /// A call is still running and has become slow. That is not left until it ends, by when its
    /// key may hold every slot.
    pub fn on_slow(&mut self, id: KeyId, now: Instant) {
        self.update(id, |key, all| key.slow.on_result(false, &mut all.delays, now));
    }

    /// The function finished a call, which may already have been reported as slow.
    pub fn on_result(&mut self, id: KeyId, call: Finished, now: Instant) {
        let Finished { size, took, ok, slow } = call;
        self.update(id, |key, all| {
            // Slow calls count too, or the threshold could not follow a function that slows down.
            if ok && !key.slow.is_suspect() {
                all.durations.record(took.as_secs_f64() * 1000.0);
            }
            key.failing.on_result(ok, &mut all.failures, now);
            if !slow {
                key.slow.on_result(true, &mut all.delays, now);
                if ok && key.next_size_sample.is_some() && all.is_unusual(size) {
                    key.proven_size = key.proven_size.max(size);
                }
            }
        });
    }

    /// A call is no longer under way, whatever came of it.
    pub fn on_end(&mut self, id: KeyId) {
        self.update(id, |key, _| key.under_way = key.under_way.saturating_sub(1));
    }

    fn is_unusual(&self, size: usize) -> bool {
        let usual = self.sizes.quantile(0.99, FEWEST_SIZES);
        usual.is_some_and(|usual| size as f64 > (usual * SIZE_FACTOR).max(SIZE_FLOOR))
    }

    fn update<R>(&mut self, id: KeyId, change: impl FnOnce(&mut Key, &mut Self) -> R) -> R {
        let mut key = self.young.remove(&id).or_else(|| self.old.remove(&id)).unwrap_or_default();
        self.discount(&key);
        let result = change(&mut key, self);
        self.under_way += key.under_way;
        self.busy_keys += u32::from(key.under_way > 0);
        if key.is_worth_keeping() {
            if self.young.len() >= GENERATION {
                let forgotten = mem::replace(&mut self.old, mem::take(&mut self.young));
                forgotten.values().for_each(|key| self.discount(key));
            }
            self.young.insert(id, key);
        }
        result
    }

    fn discount(&mut self, key: &Key) {
        self.under_way -= key.under_way;
        self.busy_keys -= u32::from(key.under_way > 0);
    }
}

impl Key {
    fn bars_size(&mut self, size: usize, now: Instant) -> bool {
        if size <= self.proven_size.saturating_mul(SIZE_LEEWAY) {
            return false;
        }
        let is_sample = self.next_size_sample.take_if(|due| *due <= now).is_some();
        self.next_size_sample.get_or_insert(after(now, SIZE_SAMPLE_EVERY));
        !is_sample
    }

    fn is_worth_keeping(&self) -> bool {
        let suspected = !self.failing.is_clear() || !self.slow.is_clear();
        self.under_way > 0 || suspected || self.next_size_sample.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn healthy_keys_leave_nothing_behind_and_others_are_bounded() {
        let mut anomalies = Anomalies::default();
        let now = Instant::now();
        for ok in [true, false] {
            for id in 0..100_000 {
                anomalies.assess(Some(id), 100, None, now);
                anomalies.on_send(id, now);
                anomalies.on_result(id, Finished { ok, ..Finished::default() }, now);
                anomalies.on_end(id);
            }
            assert!(
                anomalies.young.len() + anomalies.old.len() <= if ok { 0 } else { 2 * GENERATION }
            );
        }
    }

    #[test]
    fn counts_balance_when_keys_are_forgotten_with_calls_under_way() {
        let mut anomalies = Anomalies::default();
        let now = Instant::now();
        (0..50_000).for_each(|id| anomalies.on_send(id, now));
        (0..50_000).for_each(|id| anomalies.on_end(id));
        assert_eq!((anomalies.under_way, anomalies.busy_keys), (0, 0));
    }

    #[test]
    fn a_key_is_noisy_only_on_a_full_line_in_company_and_far_ahead_of_it() {
        let mut anomalies = Anomalies::default();
        let now = Instant::now();
        let mut send_and_assess = |id, calls, crowd| {
            (0..calls).for_each(|_| anomalies.on_send(id, now));
            anomalies.assess(Some(id), 1, crowd, now).noisy
        };
        assert!(!send_and_assess(1, 100, Some(25)), "alone");
        assert!(!send_and_assess(2, 25, Some(25)));
        assert!(send_and_assess(1, 0, Some(25)));
        assert!(!send_and_assess(1, 0, None), "there is room");
        assert!(
            !send_and_assess(2, 1, Some(25)) && !send_and_assess(1, 0, Some(25)),
            "not far ahead"
        );
    }

    #[test]
    fn noise_is_measured_against_the_average_of_the_other_keys() {
        for (own, noisy) in [(39, false), (40, true)] {
            let mut anomalies = Anomalies::default();
            let now = Instant::now();
            for (id, calls) in [(1, 5), (2, 10), (3, 15), (4, own)] {
                (0..calls).for_each(|_| anomalies.on_send(id, now));
                assert_eq!(anomalies.assess(Some(id), 1, Some(16), now).noisy, noisy && id == 4);
            }
            assert!(!anomalies.assess(Some(4), 1, Some(16), now + COMPANY).noisy);
        }
    }

    fn after_sizes(usual: usize, now: Instant) -> Anomalies {
        let mut anomalies = Anomalies::default();
        (0..1000).for_each(|_| assert!(!anomalies.assess(None, usual, None, now).unusual_size));
        anomalies
    }

    #[test]
    fn a_size_is_unusual_above_sixteen_times_the_usual_and_above_the_floor() {
        let now = Instant::now();
        for (usual, most) in [(4096, 65_536), (8, 16_384)] {
            let is_unusual =
                |size| after_sizes(usual, now).assess(None, size, None, now).unusual_size;
            assert_eq!([most, most + 1].map(is_unusual), [false, true]);
        }
    }

    #[test]
    fn unusual_sizes_become_usual_only_as_a_sixth_of_the_traffic() {
        let now = Instant::now();
        let mut anomalies = after_sizes(100, now);
        let unusual =
            (0..1000).take_while(|_| anomalies.assess(None, 1 << 20, None, now).unusual_size);
        assert_eq!(unusual.count(), 176);
    }

    #[test]
    fn a_key_gets_one_large_sample_a_minute_and_only_a_good_one_proves_its_size() {
        let size = 1 << 20;
        let start = Instant::now();
        for (ok, slow, proven) in [(true, false, true), (false, false, false), (true, true, false)]
        {
            let mut anomalies = after_sizes(100, start);
            let barred = |anomalies: &mut Anomalies, size, seconds| {
                anomalies
                    .assess(Some(1), size, None, start + Duration::from_secs(seconds))
                    .unusual_size
            };
            assert_eq!(
                [0, 59, 60, 60].map(|at| barred(&mut anomalies, size, at)),
                [true, true, false, true]
            );
            anomalies.on_result(1, Finished { size, ok, slow, ..Finished::default() }, start);
            assert_eq!(
                [4 * size, 4 * size + 1].map(|size| barred(&mut anomalies, size, 61)),
                [!proven, true]
            );
        }
    }

    #[test]
    fn slow_is_five_times_what_good_calls_take_and_at_least_a_second() {
        for (millis, ok, slow_after) in
            [(1024, true, Some(5120)), (10, true, Some(1000)), (1024, false, None)]
        {
            let mut anomalies = Anomalies::default();
            let took = Duration::from_millis(millis);
            for id in 0..16 {
                assert_eq!(anomalies.slow_after(), None);
                anomalies.on_result(
                    id,
                    Finished { took, ok, ..Finished::default() },
                    Instant::now(),
                );
            }
            assert_eq!(anomalies.slow_after().map(|time| time.as_millis()), slow_after);
        }
    }

    #[test]
    fn a_slow_or_failing_key_is_barred_and_its_sample_waits_until_it_is_idle() {
        for slow in [true, false] {
            let mut anomalies = Anomalies::default();
            let now = Instant::now();
            for _ in 0..5 {
                (0..3).for_each(|_| {
                    anomalies.on_result(2, Finished { ok: true, ..Finished::default() }, now)
                });
                if slow {
                    anomalies.on_slow(1, now);
                }
                anomalies.on_result(1, Finished { ok: slow, slow, ..Finished::default() }, now);
            }
            let barred = Signs { slow, failing: !slow, ..Signs::default() };
            let later = now + 5 * SLOW_FLOOR;
            assert_eq!(anomalies.assess(Some(1), 1, None, now), barred);
            assert_eq!(anomalies.assess(Some(1), 1, None, later), Signs::default());
            anomalies.on_send(1, now);
            assert_eq!(anomalies.assess(Some(1), 1, None, later), barred);
        }
    }
}
