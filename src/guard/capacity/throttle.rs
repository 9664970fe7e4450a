//! Takes each throttle to the limit that it concerns.

use std::time::{Duration, Instant};

use super::{Capacity, Permit};
use crate::policy::after;
use crate::policy::backoff::Backoff;
use crate::policy::cluster::Cluster;
use crate::policy::outage::Position;
use crate::policy::trust::{CLUSTER_THRESHOLD, LimitAction, Throttled};
use crate::{Event, Throttle};

/// How long the queue stands still after a throttle that no limit can absorb.
pub(in crate::guard) const PAUSE: Backoff =
    Backoff { base: Duration::from_millis(100), cap: Duration::from_secs(2) };

/// A slot stands idle for a round trip between two calls. Above this share of a call's time, a
/// concurrency limit completes measurably fewer calls than sending them all.
const IDLE_SHARE: f64 = 0.03;

impl Capacity {
    /// Lowers the limit that the throttle concerns. Says whether that limit is trusted, and so
    /// queues all calls.
    pub(super) fn on_throttle(&mut self, permit: &Permit, by: Throttle, now: Instant) -> bool {
        self.catch_up();
        self.stats.throttles += 1;
        self.breaker.on_no_evidence(permit.attempt(), now);
        if self.throttling.begins(now) {
            self.effects.events.push(Event::ThrottlingBegan(by));
        }
        if by == Throttle::Key {
            return false;
        }
        let throttled = self.describe_throttle(permit, now);
        self.progress.on_throttle(throttled.running(), now);
        let (action, is_absorbed) = self.lower_limit(&throttled, by, now);
        // Left alone, the next call in line would take the free slot and be throttled in turn.
        if action != LimitAction::Ignore && !is_absorbed && self.paused_until.is_none() {
            let jitter = self.jitter();
            self.paused_until = Some(after(now, PAUSE.delay(self.pauses, jitter)));
            self.pauses = self.pauses.saturating_add(1);
        }
        matches!(action, LimitAction::Start | LimitAction::Confirm)
    }

    /// A target that never throttles may be refusing calls above some number with faults.
    pub(super) fn look_for_shedding(&mut self, permit: &Permit, now: Instant) {
        if self.stats.throttles > 0 || permit.position.is_repeat {
            return;
        }
        let fault = Throttled { was_queued: false, ..self.describe_throttle(permit, now) };
        if fault.running() > 0 {
            self.limiter.on_fault(&fault, self.is_costly(&fault, now), now);
        }
    }

    /// Whether a concurrency limit would waste much, because each slot stands idle for a round trip
    /// between two calls. While calls are being lost, even a little is too much.
    fn is_costly(&self, throttled: &Throttled, now: Instant) -> bool {
        let usual = throttled.usual;
        let share = if now < self.losing_until { IDLE_SHARE } else { 0.5 };
        !usual.is_zero() && throttled.round_trip > usual.mul_f64(share)
    }

    fn describe_throttle(&mut self, permit: &Permit, now: Instant) -> Throttled {
        let others = self.in_flight - 1;
        let later = self.sent_after(permit);
        let Position { index, is_repeat } = permit.position;
        let is_clustered = !is_repeat && self.throttles.add(index, 1, later) >= CLUSTER_THRESHOLD;
        if is_clustered {
            self.throttles = Cluster::default();
        }
        Throttled {
            sent_at: permit.sent_at,
            round_trip: now - permit.sent_at,
            usual: self.latency.mean(),
            allowed: permit.cutoff.map(|at| at - permit.sent_at),
            others,
            later,
            is_clustered,
            // A retry may be refused for its key, so it tests the limit only if it was sent alone.
            was_queued: permit.was_queued && (!is_repeat || others == 0),
        }
    }

    /// Tells the limit that is concerned. Returns what it did, and whether it now keeps the next
    /// call from being sent.
    fn lower_limit(
        &mut self,
        throttled: &Throttled,
        by: Throttle,
        now: Instant,
    ) -> (LimitAction, bool) {
        let is_costly = self.is_costly(throttled, now);
        match (by, &mut self.parent) {
            (Throttle::Rate, _) => return self.lower_pace(throttled, now),
            (Throttle::Account, Some(parent)) => {
                return parent.on_shared_throttle(throttled, is_costly, now);
            }
            (_, Some(parent)) => parent.on_own_throttle(&mut self.effects.wakers),
            (_, None) => {}
        }
        let action = self.limiter.on_throttle(throttled, is_costly, now);
        (action, throttled.others >= self.limiter.slots())
    }

    fn lower_pace(&mut self, throttled: &Throttled, now: Instant) -> (LimitAction, bool) {
        let can_measure = self.pacer.can_measure(throttled);
        let before = self.pacer.rate(now);
        let action = self.pacer.on_throttle(throttled, now);
        let changed = self.pacer.rate(now).filter(|rate| Some(*rate) != before);
        self.effects.events.extend(changed.map(Event::RateChanged));
        if can_measure || action == LimitAction::Ignore {
            return (action, true);
        }
        // A target that accepts nothing has no rate. The queue tries it one call at a time.
        let none_running = Throttled { later: throttled.others, is_clustered: true, ..*throttled };
        self.limiter.on_throttle(&none_running, false, now);
        (action, throttled.others >= self.limiter.slots())
    }
}
