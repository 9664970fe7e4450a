//! Learns what traffic is usual, by key and in bounded memory, and spots what is not.

mod histogram;
mod suspicion;

use std::time::{Duration, Instant};

use histogram::Histogram;
use lru::LruCache;
use suspicion::{Suspicion, Tally};

use super::{after, seconds};

/// Only keys with calls in flight or something against them are kept, and only the latest so many.
const MAX_KEYS: usize = 28_000;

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

/// A noisy key has this multiple of the calls in flight that the other busy keys have on average.
const NOISY_FACTOR: u64 = 4;

/// A key can crowd out others only if another has been seen within this time.
const OTHER_KEY_WINDOW: Duration = Duration::from_secs(10);

/// The hash of a key.
pub(crate) type KeyId = u64;

/// What is out of the ordinary about one payload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct AnomalyFlags {
    pub noisy: bool,
    pub failing: bool,
    pub slow: bool,
    pub unusual_size: bool,
}

/// A call that the function finished.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallResult {
    pub size: usize,
    pub took: Duration,
    pub ok: bool,
    pub slow: bool,
}

#[derive(Debug, Default)]
struct KeyState {
    in_flight: u32,
    failing: Suspicion,
    slow: Suspicion,
    next_size_sample: Option<Instant>,
    /// The largest unusual size that went well.
    proven_size: usize,
}

#[derive(Debug)]
pub(crate) struct Anomalies {
    keys: LruCache<KeyId, KeyState>,
    traffic: Traffic,
    /// The last key seen, and when.
    last_key: Option<(KeyId, Instant)>,
    /// When a key other than that was last seen.
    other_key_at: Option<Instant>,
}

/// What is known of all keys together.
#[derive(Debug, Default)]
struct Traffic {
    /// Calls in flight, among the keys that are kept.
    in_flight: u32,
    /// Keys that have any.
    busy_keys: u32,
    failures: Tally,
    delays: Tally,
    /// Milliseconds.
    durations: Histogram,
    sizes: Histogram,
    unusual_sizes: u32,
}

impl Default for Anomalies {
    fn default() -> Self {
        let keys = LruCache::unbounded();
        Self { keys, traffic: Traffic::default(), last_key: None, other_key_at: None }
    }
}

impl Anomalies {
    /// Looks at a payload that has just arrived. If the main line is full, `saturation_threshold`
    /// is the number of calls in flight from which one key can be the cause.
    pub fn assess(
        &mut self,
        id: Option<KeyId>,
        size: usize,
        saturation_threshold: Option<u32>,
        now: Instant,
    ) -> AnomalyFlags {
        let unusual_size = self.traffic.on_payload(size);
        let Some(id) = id else { return AnomalyFlags { unusual_size, ..AnomalyFlags::default() } };
        if let Some((_, at)) = self.last_key.replace((id, now)).filter(|(last, _)| *last != id) {
            self.other_key_at = Some(at);
        }
        let has_other_keys = self.other_key_at.is_some_and(|at| now < after(at, OTHER_KEY_WINDOW));
        self.update(id, |key, others| {
            let own = key.in_flight;
            let is_idle = own == 0;
            let saturates_target = saturation_threshold.is_some_and(|threshold| own >= threshold);
            let is_far_ahead = u64::from(own) * u64::from(others.busy_keys.max(1))
                >= NOISY_FACTOR * u64::from(others.in_flight);
            AnomalyFlags {
                noisy: saturates_target && has_other_keys && is_far_ahead,
                failing: key.failing.blocks(is_idle, now),
                slow: key.slow.blocks(is_idle, now),
                unusual_size: unusual_size && key.blocks_size(size, now),
            }
        })
    }

    /// The time after which an attempt is slow, once enough have been seen.
    pub fn slow_after(&self) -> Option<Duration> {
        let millis = self.traffic.durations.quantile(0.75, FEWEST_DURATIONS)?;
        Some(seconds(millis / 1000.0 * SLOW_FACTOR).max(SLOW_FLOOR))
    }

    /// A call goes to the main line.
    pub fn on_send(&mut self, id: KeyId, now: Instant) {
        self.update(id, |key, _| {
            key.in_flight += 1;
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
    pub fn on_result(&mut self, id: KeyId, call: CallResult, now: Instant) {
        let CallResult { size, took, ok, slow } = call;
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

    /// A call is no longer in flight, whatever came of it.
    pub fn on_end(&mut self, id: KeyId) {
        self.update(id, |key, _| key.in_flight = key.in_flight.saturating_sub(1));
    }

    /// Changes one key. Meanwhile the traffic's counts of calls and keys leave that key out.
    fn update<R>(&mut self, id: KeyId, change: impl FnOnce(&mut KeyState, &mut Traffic) -> R) -> R {
        let key = self.keys.get_or_insert_mut(id, KeyState::default);
        self.traffic.subtract(key);
        let result = change(key, &mut self.traffic);
        self.traffic.add(key);
        if !key.is_worth_keeping() {
            self.keys.pop(&id);
        }
        if self.keys.len() > MAX_KEYS
            && let Some((_, oldest)) = self.keys.pop_lru()
        {
            self.traffic.subtract(&oldest);
        }
        result
    }
}

impl Traffic {
    /// Learns from a payload's size, and says whether that is unusual.
    fn on_payload(&mut self, size: usize) -> bool {
        let is_unusual = self.is_unusual(size);
        self.unusual_sizes = (self.unusual_sizes + u32::from(is_unusual)) % UNUSUAL_DISCOUNT;
        if !is_unusual || self.unusual_sizes == 0 {
            self.sizes.record(size as f64);
        }
        is_unusual
    }

    fn is_unusual(&self, size: usize) -> bool {
        let usual = self.sizes.quantile(0.99, FEWEST_SIZES);
        usual.is_some_and(|usual| size as f64 > (usual * SIZE_FACTOR).max(SIZE_FLOOR))
    }

    fn add(&mut self, key: &KeyState) {
        self.in_flight += key.in_flight;
        self.busy_keys += u32::from(key.in_flight > 0);
    }

    fn subtract(&mut self, key: &KeyState) {
        self.in_flight -= key.in_flight;
        self.busy_keys -= u32::from(key.in_flight > 0);
    }
}

impl KeyState {
    fn blocks_size(&mut self, size: usize, now: Instant) -> bool {
        if size <= self.proven_size.saturating_mul(SIZE_LEEWAY) {
            return false;
        }
        let is_sample = self.next_size_sample.take_if(|due| *due <= now).is_some();
        self.next_size_sample.get_or_insert(after(now, SIZE_SAMPLE_EVERY));
        !is_sample
    }

    fn is_worth_keeping(&self) -> bool {
        let suspected = !self.failing.is_clear() || !self.slow.is_clear();
        self.in_flight > 0 || suspected || self.next_size_sample.is_some()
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
                anomalies.on_result(id, CallResult { ok, ..CallResult::default() }, now);
                anomalies.on_end(id);
            }
            assert!(anomalies.keys.len() <= if ok { 0 } else { MAX_KEYS });
        }
    }

    #[test]
    fn counts_balance_when_keys_are_forgotten_with_calls_under_way() {
        let mut anomalies = Anomalies::default();
        let now = Instant::now();
        (0..50_000).for_each(|id| anomalies.on_send(id, now));
        (0..50_000).for_each(|id| anomalies.on_end(id));
        assert_eq!((anomalies.traffic.in_flight, anomalies.traffic.busy_keys), (0, 0));
    }

    #[test]
    fn a_key_is_noisy_only_on_a_full_line_in_company_and_far_ahead_of_it() {
        let mut anomalies = Anomalies::default();
        let now = Instant::now();
        let mut send_and_assess = |id, calls, saturation_threshold| {
            (0..calls).for_each(|_| anomalies.on_send(id, now));
            anomalies.assess(Some(id), 1, saturation_threshold, now).noisy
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
            assert!(!anomalies.assess(Some(4), 1, Some(16), now + OTHER_KEY_WINDOW).noisy);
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
            let blocked = |anomalies: &mut Anomalies, size, seconds| {
                anomalies
                    .assess(Some(1), size, None, start + Duration::from_secs(seconds))
                    .unusual_size
            };
            assert_eq!(
                [0, 59, 60, 60].map(|at| blocked(&mut anomalies, size, at)),
                [true, true, false, true]
            );
            anomalies.on_result(1, CallResult { size, ok, slow, ..CallResult::default() }, start);
            assert_eq!(
                [4 * size, 4 * size + 1].map(|size| blocked(&mut anomalies, size, 61)),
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
                    CallResult { took, ok, ..CallResult::default() },
                    Instant::now(),
                );
            }
            assert_eq!(anomalies.slow_after().map(|time| time.as_millis()), slow_after);
        }
    }

    #[test]
    fn a_slow_or_failing_key_is_blocked_and_its_sample_waits_until_it_is_idle() {
        for slow in [true, false] {
            let mut anomalies = Anomalies::default();
            let now = Instant::now();
            for _ in 0..5 {
                (0..3).for_each(|_| {
                    anomalies.on_result(2, CallResult { ok: true, ..CallResult::default() }, now)
                });
                if slow {
                    anomalies.on_slow(1, now);
                }
                anomalies.on_result(1, CallResult { ok: slow, slow, ..CallResult::default() }, now);
            }
            let blocked = AnomalyFlags { slow, failing: !slow, ..AnomalyFlags::default() };
            let later = now + 5 * SLOW_FLOOR;
            assert_eq!(anomalies.assess(Some(1), 1, None, now), blocked);
            assert_eq!(anomalies.assess(Some(1), 1, None, later), AnomalyFlags::default());
            anomalies.on_send(1, now);
            assert_eq!(anomalies.assess(Some(1), 1, None, later), blocked);
        }
    }
}
