//! Whether a call goes again after a failed attempt, and how soon.

use std::time::{Duration, Instant};

use super::throttled::Throttles;
use super::{Run, Stage};
use crate::guard::capacity::{History, Outcome};
use crate::guard::error::Stop;
use crate::guard::now;
use crate::guard::settings::Delays;
use crate::guard::verdict::Class;
use crate::policy::after;
use crate::{Error, ErrorKind, Event, Limit, Verdict};

/// What only a call that has had a failed attempt needs.
#[derive(Default)]
pub(super) struct Setbacks {
    pub history: History,
    pub errors: u32,
    pub throttles: Throttles,
    /// Whether the budget has paid for its next attempt.
    pub is_paid: bool,
    schedule: Option<Delays>,
}

impl Setbacks {
    /// Whether the plain SDK would make the next attempt. An attempt that only found a limit of
    /// the guard's does not count as one.
    pub fn is_owed(&self) -> bool {
        self.is_paid || (self.errors == 0 && self.throttles.unexplained == 0)
    }
}

impl Run {
    pub(super) fn go_again(
        &mut self,
        verdict: Verdict,
        outcome: Outcome,
        kind: ErrorKind,
    ) -> Result<(), Error> {
        let lesson = self.finish(if verdict.quiet { Outcome::Excused } else { outcome });
        self.may_have_run |= verdict.class.may_have_run();
        let now = now();
        let delay = match verdict.class {
            _ if !self.resendable => Err(kind.into()),
            Class::Throttled(by) => {
                let is_explained = lesson.is_some_and(|lesson| lesson.is_explained);
                self.delay_after_throttle(by, is_explained, verdict, now)
            }
            _ => self.delay_after_error(verdict, kind, now),
        };
        let delay = delay.map_err(|stop| {
            self.give_up(Stop { retry_after: stop.retry_after.max(verdict.retry_after), ..stop })
        })?;
        self.stage = Stage::Resting(after(now, delay));
        self.guard.emit(Event::Retrying(delay));
        Ok(())
    }

    pub(super) fn on_retry_succeeded(&mut self) {
        if self.setbacks().throttles.is_extra {
            self.guard.with_gate(|gate| gate.capacity.budget.on_extra_succeeded());
        }
    }

    fn delay_after_error(
        &mut self,
        verdict: Verdict,
        kind: ErrorKind,
        now: Instant,
    ) -> Result<Duration, Stop> {
        let guard = self.guard.clone();
        let settings = guard.settings();
        let values = &guard.settings().values;
        let allowed = match verdict.class {
            Class::MayHaveRun => self.repeatable,
            Class::Failed => values.retry_failed,
            Class::Permanent => false,
            Class::NotRun | Class::Throttled(_) => true,
        };
        if !allowed {
            return Err(kind.into());
        }
        let at = |limit| Stop { limit: Some(limit), ..kind.into() };
        let max_attempts = self.max_attempts;
        let setbacks = self.setbacks();
        setbacks.history = History::Error;
        setbacks.throttles.is_extra = false;
        setbacks.errors += 1;
        let errors = setbacks.errors;
        let delay = match &settings.schedule {
            _ if errors >= max_attempts => None,
            Some(start) => setbacks.schedule.get_or_insert_with(|| start()).next(),
            None => {
                Some(values.backoff().delay(errors - 1, guard.with_gate(|g| g.capacity.roll())))
            }
        };
        let delay = delay.ok_or(at(Limit::Attempts(errors)))?.min(values.backoff_cap);
        let delay = self.fit(delay, verdict, kind.into(), now)?;
        if !verdict.quiet && !guard.with_gate(|gate| gate.capacity.budget.pay_after_fault()) {
            return Err(at(Limit::RetryBudget));
        }
        self.setbacks().is_paid = true;
        Ok(delay)
    }

    /// Raises `delay` to the server's hint, and stops the call if it cannot wait so long.
    pub(super) fn fit(
        &self,
        delay: Duration,
        verdict: Verdict,
        stop: Stop,
        now: Instant,
    ) -> Result<Duration, Stop> {
        let delay = delay.max(verdict.retry_after.unwrap_or_default());
        if self.terms().deadline.is_some_and(|at| at <= after(now, delay)) {
            return Err(Stop { kind: ErrorKind::Deadline, ..stop });
        }
        match self.terms().patience.zip(verdict.retry_after) {
            Some((patience, hint)) if patience < hint => Err(stop),
            _ => Ok(delay),
        }
    }

    pub(super) fn setbacks(&mut self) -> &mut Setbacks {
        self.extras().setbacks.get_or_insert_default()
    }
}
