//! How a throttled call goes on.
//!
//! Where a queue stands in front of a limit, the call returns to it, since the gate spaces calls out.
//! Otherwise it backs off alone, and gets the retries that the plain SDK would give it. Unlike the
//! SDK it then keeps waiting, and makes extra retries as long as they harm no other call.

use std::time::{Duration, Instant};

use super::Run;
use crate::guard::capacity::{History, PAUSE};
use crate::guard::error::Stop;
use crate::guard::gate::Terms;
use crate::policy::backoff::Backoff;
use crate::{ErrorKind, Limit, Throttle, Verdict};

/// How a call backs off alone. The SDK's ceiling goes from 1 to 4 s.
const ALONE: Backoff = Backoff { base: Duration::from_millis(800), cap: Duration::from_secs(5) };

/// A call's throttles so far.
#[derive(Default)]
pub(super) struct Throttles {
    /// Those that no limit of the guard's explains.
    pub unexplained: u32,
    /// The time that the call has backed off for.
    backed_off: Duration,
    /// How many calls had come to the guard by the first throttle.
    arrivals: Option<u64>,
    /// Whether the next attempt is one that neither the budget nor the queue provides for.
    pub is_extra: bool,
}

impl Throttles {
    /// A call that keeps being throttled may be the cause, so it lets the others go first.
    pub fn goes_first(&self) -> bool {
        self.unexplained < 2
    }

    fn have_used_up(&self, patience: Option<Duration>) -> bool {
        patience.is_some_and(|patience| self.backed_off >= patience)
    }
}

impl Run {
    /// `is_explained` says that a limit which holds every call has learned from the throttle.
    pub(super) fn delay_after_throttle(
        &mut self,
        by: Throttle,
        is_explained: bool,
        verdict: Verdict,
        now: Instant,
    ) -> Result<Duration, Stop> {
        let mut terms = self.terms();
        let (mut stop, calls, arrivals, has_backlog) = self.guard.with_gate(|gate| {
            terms = gate.with_expected_end(terms, now);
            gate.check_progress(terms, now)?;
            let stop = gate.held_back(ErrorKind::Stalled, now);
            Ok::<_, Stop>((stop, gate.capacity.calls, gate.arrivals(), gate.has_backlog()))
        })?;
        if by == Throttle::Key {
            stop.limit = Some(Limit::Key);
        }
        let setbacks = self.setbacks();
        if setbacks.throttles.have_used_up(terms.patience) {
            return Err(stop);
        }
        if setbacks.errors == 0 {
            setbacks.history = History::Throttled(calls);
        }
        let throttles = &mut setbacks.throttles;
        throttles.unexplained = throttles.unexplained.saturating_add((!is_explained).into());
        let others_arrive = *throttles.arrivals.get_or_insert(arrivals) < arrivals;

        // A call with a deadline stays in a queue only while no newer call would take its turn.
        let can_wait = has_backlog && terms.expected_end.is_none();
        self.is_backlog |= can_wait || (has_backlog && is_explained);
        let is_in_line = self.is_backlog && by != Throttle::Key && (can_wait || !others_arrive);
        let may_pass_limits = !is_explained && (!is_in_line || terms.expected_end.is_some());
        let is_paid = self.pay_after_throttle(may_pass_limits);
        // No other call competes for one key's capacity.
        self.setbacks().throttles.is_extra =
            !is_paid && !is_explained && !is_in_line && by != Throttle::Key;

        let delay = if is_explained {
            Duration::ZERO
        } else if is_in_line {
            self.backoff_in_line(others_arrive, now)
        } else {
            self.backoff_alone(now)
        };
        self.back_off_for(delay, verdict, stop, now)
    }

    /// A backoff has ended. `Some` is a further one, in place of an extra retry.
    ///
    /// While new calls arrive they take what room there is, and an extra retry may only displace
    /// one. So it goes only while such retries are seen to succeed, or when the patience runs out.
    pub(super) fn extend_backoff(&mut self, now: Instant) -> Result<Option<Duration>, Stop> {
        if self.attempts == 0 {
            return Ok(None);
        }
        let Terms { patience, deadline, .. } = self.terms();
        let throttles = &self.setbacks().throttles;
        if !throttles.is_extra || throttles.have_used_up(patience) {
            return Ok(None);
        }
        let arrivals = throttles.arrivals;
        let held_back = self.guard.with_gate(|gate| {
            // An empty budget shows contention even to a guard whose own calls are far apart.
            let is_contended = deadline.is_some() && gate.capacity.budget.is_empty();
            let is_alone = arrivals == Some(gate.arrivals()) && !is_contended;
            let may_go = is_alone || gate.capacity.budget.pay_for_extra();
            (!may_go).then(|| gate.held_back(ErrorKind::Deadline, now))
        });
        let Some(stop) = held_back else { return Ok(None) };
        let delay = self.backoff_alone(now);
        self.back_off_for(delay, Verdict::not_run(), stop, now).map(Some)
    }

    /// Pays for the next attempt if that is `wanted`, and the SDK would make it.
    fn pay_after_throttle(&mut self, wanted: bool) -> bool {
        let setbacks = self.setbacks();
        let attempts = setbacks.throttles.unexplained.saturating_add(setbacks.errors);
        let is_paid = wanted
            && attempts < self.max_attempts
            && self.guard.with_gate(|gate| gate.capacity.budget.pay_after_throttle());
        self.setbacks().is_paid = is_paid;
        is_paid
    }

    /// The first return to the queue is at once. When no more calls come, a long backoff would
    /// only keep the last of a burst from finishing.
    fn backoff_in_line(&mut self, others_arrive: bool, now: Instant) -> Duration {
        let cap = if others_arrive { Duration::MAX } else { PAUSE.cap / 2 };
        let earlier = self.setbacks().throttles.unexplained.checked_sub(2);
        earlier
            .map_or(Duration::ZERO, |earlier| self.backoff(Backoff { cap, ..PAUSE }, earlier, now))
    }

    fn backoff_alone(&mut self, now: Instant) -> Duration {
        let earlier = self.setbacks().throttles.unexplained.saturating_sub(1);
        self.backoff(ALONE, earlier, now)
    }

    /// A delay from `schedule`, within the guard's own settings and the call's patience.
    fn backoff(&self, schedule: Backoff, earlier: u32, now: Instant) -> Duration {
        let terms = self.terms();
        let (jitter, progress) =
            self.guard.with_gate(|gate| (gate.capacity.roll(), gate.check_progress(terms, now)));
        let recheck = progress.ok().flatten().map_or(Duration::MAX, |at| at - now);
        let own = self.guard.settings().values.backoff();
        let base = schedule.base.max(own.base);
        Backoff { base, cap: schedule.cap.min(own.cap).min(recheck) }.delay(earlier, jitter)
    }

    fn back_off_for(
        &mut self,
        delay: Duration,
        verdict: Verdict,
        stop: Stop,
        now: Instant,
    ) -> Result<Duration, Stop> {
        let delay = self.fit(delay, verdict, stop, now)?;
        let throttles = &mut self.setbacks().throttles;
        throttles.backed_off = throttles.backed_off.saturating_add(delay);
        Ok(delay)
    }
}
