//! What only a call that the SDK drives needs.

use std::time::{Duration, Instant};

use super::{Run, Stage};
use crate::guard::capacity::Outcome;
use crate::guard::gate::Gate;
use crate::policy::{after, earlier};
use crate::{Error, Guard, Verdict};

impl Run {
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running(_))
    }

    pub fn has_attempted(&self) -> bool {
        self.attempts > 0
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.terms().deadline
    }

    /// An attempt that went out without being admitted has failed. It teaches nothing.
    pub fn on_ungated(&mut self, verdict: Verdict) -> Error {
        self.attempts += 1;
        self.may_have_run |= verdict.class.may_have_run();
        self.give_up(verdict.class.kind().into())
    }

    /// Changes how the call waits, but not how long an attempt may run.
    pub fn wait_with(&mut self, start_by: Option<Instant>, waits_for_breaker: bool) {
        self.start_by = start_by;
        self.waits_for_breaker = waits_for_breaker;
    }

    /// The running attempt's token is honoured for `life`, so no other may start after that.
    pub fn end_within(&mut self, life: Duration) {
        if let Stage::Running(ticket) = self.stage {
            self.start_by = earlier(self.start_by, Some(after(ticket.sent_at, life)));
        }
    }

    pub fn has_cutoff(&self) -> bool {
        self.deadline.is_some() || self.attempt_timeout.is_some()
    }

    /// The attempt succeeded, but keeps the target busy until the returned slot is dropped.
    pub fn on_streaming(&mut self) -> Option<Slot> {
        let Stage::Running(ticket) = self.stage else { return None };
        self.stage = Stage::Done;
        let slot = Slot(self.guard.clone());
        self.guard.change(|gate, now| {
            gate.capacity.learn(ticket, Outcome::Success { timed: true }, now);
        });
        self.on_health();
        Some(slot)
    }
}

/// A slot that has outlived its call.
#[derive(Debug)]
pub(crate) struct Slot(Guard);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.at_gate(Gate::release);
    }
}
