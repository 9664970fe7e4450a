//! Lets calls past the learned limits that have not been shown to help.

use std::time::Instant;

use super::{Gate, Key, Terms, Waiter};
use crate::Priority;
use crate::guard::capacity::Ticket;
use crate::policy::trust::Pass;
use crate::policy::{after, before};

impl Gate {
    /// Grants an attempt to a call that has just come, if no waiter has a better claim.
    pub(super) fn admit_at_once(&mut self, terms: Terms, now: Instant) -> Option<Ticket> {
        let may_pass = terms.is_owed && !terms.is_backlog && self.capacity.has_doubt();
        if may_pass && !self.is_outranked(terms.priority) {
            // What room there is within the limits goes to the waiters first.
            self.dispatch(now);
            return self.capacity.try_send(terms.request(), Pass::Doubted, now).ok();
        }
        let ticket =
            self.is_empty().then(|| self.capacity.try_send(terms.request(), Pass::None, now));
        ticket?.ok()
    }

    /// Lets a waiter past the limits that are not proven, if they put its deadline at risk.
    pub(super) fn ask_to_pass(&mut self, key: Key, now: Instant) {
        let Waiter { terms, asks_at, has_asked, served_before, .. } = self.queue[key];
        if asks_at.is_none_or(|at| now < at) {
            return;
        }
        let Some(deadline) = terms.expected_end.filter(|end| now < *end) else {
            self.queue[key].asks_at = None;
            return;
        };
        let served = self.served.wrapping_sub(served_before);
        let to_drain =
            (now - terms.started).as_secs_f64() * self.queue.len() as f64 / f64::from(served);
        let spare =
            before(deadline, self.capacity.latency.reserve(deadline - terms.started, true)) - now;
        let is_in_burst = self.has_backlog() && !self.has_newer(terms);
        let is_at_risk = to_drain > (deadline - now).as_secs_f64() / 2.0;
        let is_ramping = self.capacity.is_ramping();
        // A contended target has little room at any one moment, so a burst spreads out its attempts.
        let is_due = is_ramping || (is_at_risk && (has_asked || !is_in_burst));
        // A steady stream gives a new limit time to prove itself. A burst could be lost whole by then.
        let pass = if is_ramping || is_in_burst { Pass::Unproven } else { Pass::Doubted };
        if is_due
            && !self.is_outranked(terms.priority)
            && let Ok(ticket) = self.capacity.try_send(terms.request(), pass, now)
        {
            return self.decide(key, Ok(ticket), now);
        }
        let longest = if is_in_burst { spare / 2 } else { 2 * (now - terms.started) };
        let wait = longest.mul_f64(self.capacity.roll()).max(terms.tolerance().unwrap_or_default());
        let waiter = &mut self.queue[key];
        waiter.asks_at = Some(after(now, wait));
        waiter.has_asked = true;
    }

    fn is_outranked(&self, priority: Priority) -> bool {
        self.queue.ends().is_some_and(|(front, _)| self.queue[front].terms.priority > priority)
    }
}
