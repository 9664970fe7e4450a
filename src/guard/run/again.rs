//! Whether a call goes again after a failed attempt, and how soon.

use std::time::{Duration, Instant};

use super::{Run, Stage};
use crate::guard::capacity::Outcome;
use crate::guard::error::Stop;
use crate::guard::now;
use crate::guard::settings::Delays;
use crate::guard::verdict::Class;
use crate::policy::after;
use crate::policy::backoff::Backoff;
use crate::{Error, ErrorKind, Event, Limit, Throttle, Verdict};

/// A throttled call rests no longer than this, since the gate already spaces calls out.
const LONGEST_REST: Duration = Duration::from_secs(5);

/// A call throttled this often while others get through is taken to be the cause.
const SINGLED_OUT: u32 = 30;

/// What only a call that has had a failed attempt needs.
pub(super) struct Setbacks {
    errors: u32,
    throttles: u32,
    /// Throttles before which another call had got through.
    passed_over: u32,
    first_at: Instant,
    /// The target's count of answers at the first throttle, and at the last.
    answers: Option<(u64, u64)>,
    schedule: Option<Delays>,
}

impl Run {
    pub(super) fn go_again(&mut self, verdict: Verdict, kind: ErrorKind) -> Result<(), Error> {
        self.finish(if verdict.quiet { Outcome::Dropped } else { Outcome::Error(verdict.class) });
        self.may_have_run |= verdict.class.may_have_run();
        let now = now();
        let delay = match verdict.class {
            _ if !self.resendable => Err(kind.into()),
            Class::Throttled(by) => self.delay_after_throttle(by, verdict, now),
            _ => self.delay_after_error(verdict, kind, now),
        };
        let delay = delay.map_err(|stop| {
            self.give_up(Stop { retry_after: stop.retry_after.max(verdict.retry_after), ..stop })
        })?;
        self.stage = Stage::Resting(after(now, delay));
        self.guard.emit(Event::Retrying(delay));
        Ok(())
    }

    fn delay_after_throttle(
        &mut self,
        by: Throttle,
        verdict: Verdict,
        now: Instant,
    ) -> Result<Duration, Stop> {
        let terms = self.terms();
        let (roll, answers, progress, mut stop) = self.guard.with_gate(|gate| {
            let (roll, answers) = (gate.capacity.roll(), gate.capacity.answers());
            let stop = gate.held_back(ErrorKind::Stalled, now);
            (roll, answers, gate.check_progress(terms, now), stop)
        });
        let longest = progress?.map_or(LONGEST_REST, |recheck| LONGEST_REST.min(recheck - now));
        let Backoff { base, cap } = self.guard.settings().values.backoff();
        let setbacks = self.setbacks(now);
        setbacks.throttles = setbacks.throttles.saturating_add(1);
        let (at_first, at_last) = setbacks.answers.unwrap_or((answers, answers));
        setbacks.answers = Some((at_first, answers));
        setbacks.passed_over += u32::from(at_last < answers);
        if by == Throttle::Key {
            stop.limit = Some(Limit::Key);
        }
        // A long hint spaces throttles out too far for the gate to see them as one run.
        let is_alone = by == Throttle::Key || setbacks.passed_over >= SINGLED_OUT;
        let alone = is_alone || (verdict.retry_after.is_some() && at_first == answers);
        if alone && terms.patience.is_some_and(|time| after(setbacks.first_at, time) <= now) {
            return Err(stop);
        }
        // The gate has learned from a first throttle, so the call returns to it at once.
        let free = u32::from(by != Throttle::Key);
        let backoff = Backoff { base, cap: cap.min(longest) };
        let rests = setbacks.throttles.checked_sub(1 + free);
        let delay = rests.map_or(Duration::ZERO, |earlier| backoff.delay(earlier, roll));
        self.fit(delay, verdict, stop, now)
    }

    fn delay_after_error(
        &mut self,
        verdict: Verdict,
        kind: ErrorKind,
        now: Instant,
    ) -> Result<Duration, Stop> {
        let guard = self.guard.clone();
        let (settings, values) = (guard.settings(), &guard.settings().values);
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
        let setbacks = self.setbacks(now);
        setbacks.errors += 1;
        let errors = setbacks.errors;
        let delay = match &settings.schedule {
            _ if errors >= values.max_attempts => None,
            Some(start) => setbacks.schedule.get_or_insert_with(|| start()).next(),
            None => {
                Some(values.backoff().delay(errors - 1, guard.with_gate(|g| g.capacity.roll())))
            }
        };
        let delay = delay.ok_or(at(Limit::Attempts(errors)))?.min(values.backoff_cap);
        let delay = self.fit(delay, verdict, kind.into(), now)?;
        let paid = verdict.quiet || guard.with_gate(|g| g.capacity.budget.try_spend());
        if paid { Ok(delay) } else { Err(at(Limit::RetryBudget)) }
    }

    /// Raises `delay` to the server's hint, and stops the call if it cannot wait so long.
    fn fit(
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

    fn setbacks(&mut self, now: Instant) -> &mut Setbacks {
        self.extras().setbacks.get_or_insert_with(|| {
            let (first_at, answers, schedule) = (now, None, None);
            Box::new(Setbacks {
                errors: 0,
                throttles: 0,
                passed_over: 0,
                first_at,
                answers,
                schedule,
            })
        })
    }
}
