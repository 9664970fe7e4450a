//! What the queue shows of the load: whether it grows, and how long callers will wait.

use std::time::{Duration, Instant};

use super::{Gate, Terms};
use crate::Priority;
use crate::policy::breaker::BLIP;
use crate::policy::trust::CLUSTER;
use crate::policy::{MEMORY, after};

impl Gate {
    /// A call with no deadline was dropped at this `age`. Its caller may have a timeout of its own, so
    /// for a while the gate expects as much of the others. It sheds none of them for it.
    pub fn on_dropped(&mut self, age: Duration, now: Instant) {
        self.dropped = Some((now, age));
    }

    pub fn with_expected_end(&self, terms: Terms, now: Instant) -> Terms {
        let timeout = self.dropped.filter(|(at, _)| now - *at < MEMORY);
        let guess = timeout.map(|(_, age)| after(terms.started, age)).filter(|end| now < *end);
        Terms { expected_end: terms.deadline.or(guess), ..terms }
    }

    /// How many calls have been sent or have joined the queue.
    pub fn arrivals(&self) -> u64 {
        self.capacity.calls + self.unsent
    }

    /// Whether so many calls wait that the gate spaces them out, and they need no long backoff.
    pub fn has_backlog(&self) -> bool {
        self.queue.len() >= CLUSTER as usize
    }

    /// Whether calls have joined the queue well after this one began.
    pub(super) fn has_newer(&self, terms: Terms) -> bool {
        terms.tolerance().is_some_and(|time| self.joined_at - terms.started > time)
    }

    /// A queue that keeps growing will lose calls, and in order of arrival it delays all the others.
    pub(super) fn watch_growth(&mut self, terms: Terms, now: Instant) {
        let (marked_at, length) = self.mark;
        let period = terms.tolerance().unwrap_or(BLIP).min(BLIP / 4);
        if now - marked_at < period {
            return;
        }
        if length > 0 && self.queue.len() > length {
            self.on_overload(terms.priority, after(now, 2 * period));
        }
        self.mark = (now, self.queue.len());
    }

    pub(super) fn on_overload(&mut self, priority: Priority, until: Instant) {
        let overloaded_until = &mut self.overloaded_until[priority as usize];
        *overloaded_until = until.max(*overloaded_until);
        self.capacity.losing_until = after(until, MEMORY);
    }

    /// If the line is full, how many calls it takes for one caller to be the cause.
    #[cfg(feature = "lambda")]
    pub fn crowd(&mut self, now: Instant) -> Option<u32> {
        /// A shorter queue comes and goes by chance.
        const FEWEST: u32 = 16;
        let crowd = (self.capacity.slots() / 2).max(FEWEST);
        (self.queue.len() >= crowd as usize && self.capacity.is_at_limit(now)).then_some(crowd)
    }
}
