//! What the queue shows of the load: whether it grows, and how long callers will wait.

use std::time::{Duration, Instant};

use super::state::DroppedCall;
use super::{Gate, WaitPolicy};
use crate::Priority;
use crate::policy::breaker::TRANSIENT_WINDOW;
use crate::policy::trust::CLUSTER_THRESHOLD;
use crate::policy::{EVIDENCE_TTL, after};

impl Gate {
    /// A call with no deadline was dropped at this `age`. Its caller may have a timeout of its own, so
    /// for a while the gate expects as much of the others. It sheds none of them for it.
    pub fn on_dropped(&mut self, age: Duration, now: Instant) {
        self.last_dropped = Some(DroppedCall { at: now, age });
    }

    pub fn with_expected_end(&self, policy: WaitPolicy, now: Instant) -> WaitPolicy {
        let recent = self.last_dropped.filter(|call| now - call.at < EVIDENCE_TTL);
        let guess = recent.map(|call| after(policy.started, call.age)).filter(|end| now < *end);
        WaitPolicy { expected_end: policy.deadline.or(guess), ..policy }
    }

    /// How many calls have been sent or have joined the queue.
    pub fn arrivals(&self) -> u64 {
        self.capacity.calls + self.unsent
    }

    /// Whether so many calls wait that the gate spaces them out, and they need no long backoff.
    pub fn has_backlog(&self) -> bool {
        self.queue.len() >= CLUSTER_THRESHOLD as usize
    }

    /// Whether calls have joined the queue well after this one began.
    pub(super) fn has_newer(&self, policy: &WaitPolicy) -> bool {
        policy.tolerance().is_some_and(|time| self.joined_at - policy.started > time)
    }

    /// Treats a queue that keeps growing as overload. Some of its calls will miss their deadlines,
    /// and serving the oldest first would make the others late too.
    pub(super) fn check_growth(&mut self, policy: &WaitPolicy, now: Instant) {
        let period = policy.tolerance().unwrap_or(TRANSIENT_WINDOW).min(TRANSIENT_WINDOW / 4);
        if now - self.measured_at < period {
            return;
        }
        if self.measured_length > 0 && self.queue.len() > self.measured_length {
            self.on_overload(policy.priority, after(now, 2 * period));
        }
        self.measured_at = now;
        self.measured_length = self.queue.len();
    }

    /// Serves the calls of this priority that have deadlines newest first, `until` then.
    pub(super) fn on_overload(&mut self, priority: Priority, until: Instant) {
        let overloaded_until = &mut self.overloaded_until[priority as usize];
        *overloaded_until = until.max(*overloaded_until);
        self.capacity.losing_until = after(until, EVIDENCE_TTL);
    }

    /// The number of calls in flight from which one key counts as the cause of a long queue.
    /// `None` if the queue is short, or the limits are still being raised.
    pub fn saturation_threshold(&self, now: Instant) -> Option<u32> {
        /// A shorter queue comes and goes by chance.
        const FEWEST: u32 = 16;
        let threshold = (self.capacity.slots() / 2).max(FEWEST);
        (self.queue.len() >= threshold as usize && self.capacity.is_at_limit(now))
            .then_some(threshold)
    }
}
