//! When a waiting call gives up.

use std::time::{Duration, Instant};

use super::{Gate, Key, Terms, Waiter, breaker_open};
use crate::guard::capacity::Capacity;
use crate::guard::error::Stop;
use crate::policy::breaker::BLIP;
use crate::policy::{after, before, earlier, seconds};
use crate::{ErrorKind, Limit};

/// An attempt in flight counts as progress for as long as the longest Lambda function can run.
const LONGEST_RUN: Duration = Duration::from_secs(1800);

impl Gate {
    /// Sheds a waiter whose wait is in vain. If it is kept, returns when to look at it again.
    pub(super) fn shed_or_keep(&mut self, key: Key, now: Instant) -> Option<Option<Instant>> {
        let Waiter { terms, is_held, .. } = self.queue[key];
        let has_newer = self.has_newer(terms);
        let reserve = |at| self.capacity.latency.reserve(at - terms.started, has_newer);
        let last_start = terms.deadline.map(|at| before(at, reserve(at)));
        self.capacity.expire_breaker(now);
        let breaker = &self.capacity.breaker;
        let hold_until = breaker.hold_until().filter(|end| is_held && now < *end);
        let outlasts_patience = |until: &Instant| {
            !terms.waits_for_breaker && terms.patience.is_some_and(|time| *until - now > time)
        };
        let refused =
            breaker.refuses_until(now).filter(|until| is_held || outlasts_patience(until));
        let stop = if let Some(until) = refused {
            breaker_open(until - now)
        } else if last_start.is_some_and(|at| at <= now) {
            // Order of arrival is failing. It gets another chance once shedding has stopped for as
            // long as this call waited.
            self.on_overload(terms.priority, after(now, now - terms.started));
            self.held_back(ErrorKind::Deadline, now)
        } else {
            match self.check_progress(terms, now) {
                Ok(recheck) => return Some(earlier(earlier(last_start, recheck), hold_until)),
                Err(stalled) => stalled,
            }
        };
        self.decide(key, Err(stop), now);
        None
    }

    /// Whether a call should give up on a target that makes no progress. If not, when to ask again.
    pub fn check_progress(&self, terms: Terms, now: Instant) -> Result<Option<Instant>, Stop> {
        let Some(patience) = terms.patience else { return Ok(None) };
        let Capacity { in_flight, answered_at, .. } = &self.capacity;
        // The target's time counts and not the call's, so calls to one that is known to be stuck
        // do not each wait it out.
        let run = self.capacity.stuck(now);
        let stuck = run.map(|(first, _)| after(first, patience));
        let stalled = match in_flight {
            0 => stuck.is_some_and(|at| at <= now),
            _ if run.is_some_and(|(first, last)| last - first >= patience) => true,
            _ => after(after(terms.started.max(*answered_at), patience), LONGEST_RUN) <= now,
        };
        if stalled {
            return Err(self.held_back(ErrorKind::Stalled, now));
        }
        Ok(Some(match stuck {
            // What is in flight is either long work or the next throttle.
            Some(at) if at <= now => after(now, patience / 4),
            Some(at) => at,
            None => after(now, patience),
        }))
    }

    /// A stop that names the limit in the way, and the time that the present queue needs.
    pub fn held_back(&self, kind: ErrorKind, now: Instant) -> Stop {
        let limit = self.capacity.binding_limit(now);
        let each = match limit {
            Limit::Rate(rate) => seconds(rate.recip()),
            _ => self.capacity.latency.mean() / self.capacity.slots(),
        };
        let wait = seconds(each.as_secs_f64() * self.queue.len() as f64).max(BLIP);
        Stop { kind, limit: Some(limit), retry_after: Some(wait) }
    }
}
