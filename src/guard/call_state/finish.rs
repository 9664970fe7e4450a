//! How an attempt ends, and with the last one the call.

use std::mem;

use super::state::{CallState, Stage};
use crate::clock::now;
use crate::error::{Error, ErrorKind, Rejection};
use crate::guard::capacity::{Feedback, Outcome};
use crate::guard::verdict::Class;
use crate::policy::after;
use crate::{Event, Guard, Verdict};

/// A slot that has outlived its call. Dropping it frees the slot.
#[derive(Debug)]
pub(crate) struct Slot(Guard);

#[derive(Clone, Copy, PartialEq)]
enum Success {
    Ordinary,
    LongPoll,
    Streaming,
}

impl CallState {
    /// The attempt succeeded.
    pub fn on_success(&mut self) {
        self.succeed(Success::Ordinary);
    }

    /// The attempt succeeded after a time that the caller chose, which says nothing of latency.
    pub fn on_long_poll_success(&mut self) {
        self.succeed(Success::LongPoll);
    }

    /// The attempt succeeded, but keeps the target busy until the returned slot is dropped.
    pub fn on_streaming(&mut self) -> Option<Slot> {
        let slot = self.is_running().then(|| Slot(self.guard.clone()));
        self.succeed(Success::Streaming);
        slot
    }

    /// The attempt failed. `Ok` means that the call goes again.
    pub fn on_error(&mut self, verdict: Verdict) -> Result<(), Error> {
        self.retry_or_give_up(verdict, Outcome::Error(verdict.class), verdict.rejection())
    }

    /// The attempt reached its cutoff. `Ok` means that the call goes again.
    pub fn on_cutoff(&mut self, verdict: Verdict) -> Result<(), Error> {
        if self.cutoff() == self.spec.deadline {
            return Err(self.on_deadline(verdict));
        }
        self.retry_or_give_up(verdict, Outcome::TimedOut, ErrorKind::Timeout.into())
    }

    /// The deadline has come, whatever the call was doing.
    pub fn on_deadline(&mut self, verdict: Verdict) -> Error {
        if self.leave_gate(Outcome::PastDeadline).is_some() {
            self.may_have_run |= verdict.class.may_have_run();
        }
        self.give_up(ErrorKind::Deadline.into())
    }

    /// An attempt that went out without being admitted has failed. It teaches nothing.
    pub fn on_ungated(&mut self, verdict: Verdict) -> Error {
        self.attempts += 1;
        self.on_failed_outside_attempt(verdict)
    }

    /// The call failed before its attempt was admitted, or after that had been reported.
    pub fn on_failed_outside_attempt(&mut self, verdict: Verdict) -> Error {
        self.may_have_run |= verdict.class.may_have_run();
        self.give_up(verdict.rejection())
    }

    /// The attempt was admitted, but no request could be built for it. It does not count.
    pub fn on_unbuilt(&mut self) -> Error {
        self.attempts -= 1;
        self.give_up(ErrorKind::Permanent.into())
    }

    /// Ends the call, and returns its error.
    pub fn give_up(&mut self, rejection: Rejection) -> Error {
        self.leave_gate(Outcome::Dropped);
        let was_done = matches!(mem::replace(&mut self.stage, Stage::Done), Stage::Done);
        if let Some(observer) = self.observer().filter(|_| !was_done) {
            observer.on_end(Some(rejection.blame));
        }
        self.guard.emit(Event::GaveUp(rejection.kind));
        Error::new(self.guard.shared_name(), rejection, self.attempts, self.may_have_run)
    }

    #[inline(always)]
    fn succeed(&mut self, success: Success) {
        let Stage::Running(permit) = &self.stage else { return };
        let mut gate = self.guard.lock_gate();
        let now = gate.on_success(permit, success != Success::LongPoll);
        if success == Success::Streaming {
            gate.dispatch(now.unwrap_or_else(crate::clock::now));
        } else {
            gate.release(now);
        }
        // The stage is set before any hook runs, so that a hook's panic cannot free the slot twice.
        self.stage = Stage::Done;
        self.guard.unlock_gate(gate);
        if self.is_shared_probe {
            self.report_recovery();
        }
        if self.has_extras() {
            self.report_success();
        }
    }

    fn report_success(&mut self) {
        if self.attempts > 1 {
            self.with_retry(self.started, |retry| retry.on_success());
        }
        if let Some(observer) = self.observer() {
            observer.on_end(None);
        }
    }

    fn retry_or_give_up(
        &mut self,
        verdict: Verdict,
        outcome: Outcome,
        rejection: Rejection,
    ) -> Result<(), Error> {
        let outcome = if verdict.is_evidence() { outcome } else { Outcome::Excused };
        let feedback = self.leave_gate(outcome).unwrap_or_default();
        self.may_have_run |= verdict.class.may_have_run();
        let now = now();
        let delay = match verdict.class {
            _ if !self.is_resendable => Err(rejection),
            Class::Permanent => Err(rejection),
            Class::Throttled(by) => self
                .with_retry(now, |retry| retry.after_throttle(by, feedback.is_explained, verdict)),
            _ => self.with_retry(now, |retry| retry.after_error(verdict, rejection)),
        };
        let delay = delay.map_err(|rejection| {
            let retry_after = rejection.retry_after.max(verdict.retry_after);
            self.give_up(Rejection { retry_after, ..rejection })
        })?;
        self.stage = Stage::BackingOff(after(now, delay));
        if let Some(observer) = self.observer() {
            observer.on_backoff(self.may_have_run);
        }
        self.guard.emit(Event::Retrying(delay));
        Ok(())
    }

    /// Gives up the call's slot or its place in the queue. Has feedback if an attempt was running.
    pub(super) fn leave_gate(&mut self, outcome: Outcome) -> Option<Feedback> {
        let permit = match self.stage {
            Stage::Running(permit) => permit,
            Stage::Queued(id) => {
                self.stage = Stage::Idle;
                let now = now();
                self.guard.with_gate(|gate| gate.cancel(id, now));
                return None;
            }
            _ => return None,
        };
        self.stage = Stage::Idle;
        let now = now();
        let feedback = self.guard.with_gate(|gate| {
            let feedback = gate.on_failure(&permit, outcome, now);
            gate.release(Some(now));
            feedback
        });
        match outcome {
            Outcome::Error(Class::Permanent) if self.is_shared_probe => self.report_recovery(),
            // A probe that is throttled has shown nothing yet.
            Outcome::Error(Class::Throttled(_)) => {}
            _ => self.is_shared_probe = false,
        }
        Some(feedback)
    }

    /// The shared breaker's probe found the target healthy.
    fn report_recovery(&mut self) {
        self.is_shared_probe = false;
        if let Some(shared) = self.guard.shared_breaker() {
            shared.clone().on_recovered(self.guard.local_breaker());
        }
    }

    /// Gives up whatever a dropped call still holds.
    #[inline(never)]
    fn clean_up(&mut self) {
        self.free_extras();
        if !matches!(self.stage, Stage::BackingOff(_) | Stage::Queued(_) | Stage::Running(_)) {
            return;
        }
        if self.spec.deadline.is_none() {
            let now = now();
            self.guard.with_gate(|gate| gate.on_dropped(now - self.started, now));
        }
        self.leave_gate(Outcome::Dropped);
    }
}

impl Drop for CallState {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Done) || self.has_extras() {
            self.clean_up();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.with_gate(|gate| gate.release(None));
    }
}
