//! How a throttled call goes on.
//!
//! Where a queue stands in front of a limit, the call returns to it, since the gate spaces calls out.
//! Otherwise it backs off alone, and gets the retries that the plain SDK would give it. Unlike the
//! SDK it then keeps waiting, and makes extra retries as long as they harm no other call.

use std::time::Duration;

use super::Retry;
use crate::error::{ErrorKind, Limit, Rejection};
use crate::guard::capacity::{History, PAUSE};
use crate::policy::backoff::Backoff;
use crate::policy::stall::has_backed_off_enough;
use crate::{Throttle, Verdict};

/// How a call backs off alone. The SDK's ceiling goes from 1 to 4 s.
const BACKOFF_ALONE: Backoff =
    Backoff { base: Duration::from_millis(800), cap: Duration::from_secs(5) };

/// What the gate showed when a call was throttled.
struct Load {
    /// How the call ends if it gives up now.
    stalled: Rejection,
    /// Calls that have made a first attempt.
    calls: u64,
    /// Calls that have been sent or have joined the queue.
    arrivals: u64,
    has_backlog: bool,
}

impl Retry<'_> {
    /// The delay before the next attempt. `is_explained` says that a limit which holds every call
    /// has learned from the throttle.
    pub fn after_throttle(
        &mut self,
        by: Throttle,
        is_explained: bool,
        verdict: Verdict,
    ) -> Result<Duration, Rejection> {
        let Load { mut stalled, calls, arrivals, has_backlog } = self.read_load()?;
        if by == Throttle::Key {
            stalled.limit = Some(Limit::Key);
        }
        if self.is_out_of_patience() {
            return Err(stalled);
        }
        let state = &mut *self.state;
        if state.errors == 0 {
            state.history = History::Throttled(calls);
        }
        if !is_explained {
            state.unexplained_throttles = state.unexplained_throttles.saturating_add(1);
        }
        let others_arrive = *state.arrivals.get_or_insert(arrivals) < arrivals;

        // A call with a deadline stays in a queue only while no newer call would take its turn.
        let has_deadline = self.policy.expected_end.is_some();
        let can_wait = has_backlog && !has_deadline;
        self.policy.was_in_backlog |= can_wait || (has_backlog && is_explained);
        let requeues =
            self.policy.was_in_backlog && by != Throttle::Key && (can_wait || !others_arrive);
        let may_bypass = !is_explained && (!requeues || has_deadline);
        self.state.is_paid = may_bypass && self.pay_if_sdk_would_retry();
        // No other call competes for one key's capacity.
        self.state.is_extra =
            !self.state.is_paid && !is_explained && !requeues && by != Throttle::Key;

        let delay = if is_explained {
            Duration::ZERO
        } else if requeues {
            self.backoff_before_queue(others_arrive)
        } else {
            self.backoff_alone()
        };
        self.back_off_for(delay, verdict.retry_after, stalled)
    }

    /// A backoff has ended. `Some` is a further one, in place of an extra retry.
    ///
    /// While new calls arrive they take what room there is, and an extra retry may only displace
    /// one. So it goes only while such retries are seen to succeed, or when the patience runs out.
    pub fn extend_backoff(&mut self) -> Result<Option<Duration>, Rejection> {
        if !self.state.is_extra || self.is_out_of_patience() {
            return Ok(None);
        }
        let held_back = self.guard.with_gate(|gate| {
            // An empty budget shows contention even to a guard whose own calls are far apart.
            let is_contended = self.policy.deadline.is_some() && gate.capacity.budget.is_empty();
            let is_alone = self.state.arrivals == Some(gate.arrivals()) && !is_contended;
            let may_go = is_alone || gate.capacity.budget.pay_for_extra();
            (!may_go).then(|| gate.held_back(ErrorKind::Deadline, self.now))
        });
        let Some(rejection) = held_back else { return Ok(None) };
        self.back_off_for(self.backoff_alone(), None, rejection).map(Some)
    }

    /// Fails if the target has stalled.
    fn read_load(&mut self) -> Result<Load, Rejection> {
        self.guard.with_gate(|gate| {
            self.policy = gate.with_expected_end(self.policy, self.now);
            gate.check_progress(&self.policy, self.now)?;
            Ok(Load {
                stalled: gate.held_back(ErrorKind::Stalled, self.now),
                calls: gate.capacity.calls,
                arrivals: gate.arrivals(),
                has_backlog: gate.has_backlog(),
            })
        })
    }

    fn is_out_of_patience(&self) -> bool {
        has_backed_off_enough(self.state.backed_off, self.policy.patience)
    }

    fn pay_if_sdk_would_retry(&self) -> bool {
        let attempts = self.state.unexplained_throttles.saturating_add(self.state.errors);
        attempts < self.spec.max_attempts
            && self.guard.with_gate(|gate| gate.capacity.budget.pay_after_throttle())
    }

    /// The first return to the queue is at once. When no more calls come, a long backoff would
    /// only keep the last of a burst from finishing.
    fn backoff_before_queue(&self, others_arrive: bool) -> Duration {
        let Some(earlier) = self.state.unexplained_throttles.checked_sub(2) else {
            return Duration::ZERO;
        };
        let cap = if others_arrive { Duration::MAX } else { PAUSE.cap / 2 };
        self.backoff(Backoff { cap, ..PAUSE }, earlier)
    }

    fn backoff_alone(&self) -> Duration {
        self.backoff(BACKOFF_ALONE, self.state.unexplained_throttles.saturating_sub(1))
    }

    /// A delay from `schedule`, within the guard's own settings and the call's patience.
    fn backoff(&self, schedule: Backoff, earlier: u32) -> Duration {
        let own = self.guard.settings().values.backoff();
        self.guard.with_gate(|gate| {
            let recheck = gate.check_progress(&self.policy, self.now).ok().flatten();
            let until_recheck = recheck.map_or(Duration::MAX, |at| at - self.now);
            let base = schedule.base.max(own.base);
            let cap = schedule.cap.min(own.cap).min(until_recheck);
            Backoff { base, cap }.delay(earlier, gate.capacity.jitter())
        })
    }

    fn back_off_for(
        &mut self,
        delay: Duration,
        hint: Option<Duration>,
        rejection: Rejection,
    ) -> Result<Duration, Rejection> {
        let delay = self.check_delay(delay, hint, rejection)?;
        self.state.backed_off = self.state.backed_off.saturating_add(delay);
        Ok(delay)
    }
}
