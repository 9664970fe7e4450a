//! The state machine of one call: be admitted, report how the attempt went, then stop or go again.
//!
//! This is the only retry loop. [`Call`](super::Call), the tower layer and `attach!` drive it.

mod again;
mod fleet;
#[cfg(feature = "aws")]
pub(crate) mod sdk;
mod throttled;

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use again::Setbacks;
use pin_project::pin_project;
use tokio::time::Sleep;

use super::capacity::{History, Lesson, Outcome, Ticket};
use super::error::Stop;
use super::fleet::Asking;
use super::gate::{Admission, Gate, Key, Terms};
use super::settings::{MAX_ATTEMPTS, PATIENCE};
use super::verdict::Class;
use super::{Error, ErrorKind, Event, Guard, Priority, Scope, Verdict, now};
use crate::policy::{after, earlier};

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// Its clock has not started.
    New,
    Idle,
    /// Backing off, with no slot held.
    Resting(Instant),
    Queued(Key),
    Running(Ticket),
    Done,
}

/// One call. Dropping it gives up its place or its slot, and teaches nothing of the target.
pub(crate) struct Run {
    guard: Guard,
    /// Of no meaning while the call is new.
    started: Instant,
    deadline: Option<Instant>,
    /// No attempt starts after this, though one that has started may run on to the deadline.
    start_by: Option<Instant>,
    /// The scope's.
    patience: Option<Duration>,
    priority: Option<Priority>,
    waits_for_breaker: bool,
    pub attempt_timeout: Option<Duration>,
    pub max_attempts: u32,
    /// Whether an attempt that may have run can be sent again.
    pub repeatable: bool,
    /// Whether the request can be sent again at all.
    pub resendable: bool,
    stage: Stage,
    attempts: u32,
    may_have_run: bool,
    is_fleet_probe: bool,
    /// Whether it has waited in a long queue.
    is_backlog: bool,
    extras: Option<Pin<Box<Extras>>>,
}

/// What only a call that waits, is timed or fails needs.
#[pin_project(project = ExtrasMut)]
#[derive(Default)]
struct Extras {
    #[pin]
    timer: Option<Sleep>,
    setbacks: Option<Box<Setbacks>>,
    /// The wait for news of the fleet's breaker.
    asking: Option<Asking>,
}

impl Run {
    /// A call whose clock starts at [`start`](Self::start), or else at its first poll.
    #[inline]
    pub fn new(guard: Guard) -> Self {
        let values = &guard.settings().values;
        Self {
            started: guard.0.built_at,
            deadline: None,
            start_by: None,
            patience: None,
            priority: None,
            waits_for_breaker: false,
            attempt_timeout: values.attempt_timeout,
            max_attempts: values.max_attempts.unwrap_or(MAX_ATTEMPTS),
            repeatable: values.repeatable.unwrap_or(true),
            resendable: true,
            stage: Stage::New,
            attempts: 0,
            may_have_run: false,
            is_fleet_probe: false,
            is_backlog: false,
            extras: None,
            guard,
        }
    }

    /// Brings the call's own deadline forward, unless it has started.
    pub fn end_by(&mut self, at: Option<Instant>) {
        if let Stage::New = self.stage {
            self.deadline = earlier(self.deadline, at);
        }
    }

    /// Sets the call's own priority, unless it has started.
    pub fn set_priority(&mut self, priority: Option<Priority>) {
        if let Stage::New = self.stage {
            self.priority = priority;
        }
    }

    /// Starts the clock, and takes on what the scope and the guard's settings add.
    #[inline]
    pub fn start(&mut self, now: Instant) {
        self.started = now;
        self.stage = Stage::Idle;
        Scope::read(|scope| {
            self.deadline = earlier(self.deadline, scope.deadline);
            self.patience = scope.patience;
            self.priority = self.priority.or(Some(scope.priority));
        });
        if let Some(time) = self.guard.settings().values.deadline {
            self.deadline = earlier(self.deadline, Some(after(now, time)));
        }
    }

    /// Waits out any backoff, and then for the breaker and the gate.
    #[inline]
    pub fn poll_admit(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.walk_in() { Poll::Ready(Ok(())) } else { self.poll_turn(cx) }
    }

    /// The way of most calls: a first attempt, at a gate that stands open.
    pub fn walk_in(&mut self) -> bool {
        let now = match self.stage {
            Stage::New | Stage::Idle if self.attempts == 0 => now(),
            _ => return false,
        };
        if let Stage::New = self.stage {
            self.start(now);
        }
        let deadline = earlier(self.deadline, self.start_by);
        if self.guard.0.fleet.is_none()
            && let Some(ticket) = self.guard.quietly(|gate| gate.walk_in(deadline, now))
        {
            self.begin_attempt(ticket, now);
            return true;
        }
        false
    }

    /// The way of a call that could not [walk in](Self::walk_in).
    pub fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            let terms = self.terms();
            let now = now();
            let admission = match self.stage {
                Stage::Running(_) => return Poll::Ready(Ok(())),
                Stage::Resting(until) if now < until => {
                    ready!(self.poll_timer(Some(until), cx));
                    continue;
                }
                Stage::Resting(_) => match self.extend_backoff(now) {
                    Ok(delay) => {
                        self.stage =
                            delay.map_or(Stage::Idle, |delay| Stage::Resting(after(now, delay)));
                        continue;
                    }
                    Err(stop) => Admission::Decided(Err(stop)),
                },
                Stage::Idle => match ready!(self.poll_fleet(now, cx)) {
                    Ok(None) => self.update(|gate| gate.enter(terms, cx.waker(), now)),
                    Ok(Some(again_at)) => {
                        self.stage = Stage::Resting(again_at);
                        continue;
                    }
                    Err(stop) => Admission::Decided(Err(stop)),
                },
                Stage::Queued(key) => self.update(|gate| gate.poll(key, cx.waker(), now)),
                // Nothing is sent for a call that has ended, whoever asks.
                Stage::New | Stage::Done => Admission::Decided(Err(ErrorKind::Permanent.into())),
            };
            match admission {
                Admission::Queued { alarm, .. } => ready!(self.poll_timer(alarm, cx)),
                Admission::Decided(Err(stop)) => return Poll::Ready(Err(self.give_up(stop))),
                // The slot was granted in time, but this task was not polled in time.
                Admission::Decided(Ok(_)) if terms.deadline.is_some_and(|at| at <= now) => {
                    return Poll::Ready(Err(self.give_up(ErrorKind::Deadline.into())));
                }
                Admission::Decided(Ok(ticket)) => {
                    self.begin_attempt(ticket, now);
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }

    /// When the running attempt must be cut short.
    pub fn cutoff(&self) -> Option<Instant> {
        let Stage::Running(ticket) = self.stage else { return None };
        ticket.cutoff
    }

    pub fn poll_cutoff(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_timer(self.cutoff(), cx)
    }

    pub fn on_success(&mut self, timed: bool) {
        if self.attempts > 1 {
            self.on_retry_succeeded();
        }
        let Stage::Running(ticket) = &self.stage else { return };
        let ended = (timed && ticket.is_sample).then(now);
        if self.is_fleet_probe || !self.guard.quietly(|gate| gate.walk_out(ticket, ended)) {
            self.finish(Outcome::Success { timed });
        }
        self.stage = Stage::Done;
    }

    /// The attempt failed. `Ok` means that the call goes again.
    pub fn on_error(&mut self, verdict: Verdict) -> Result<(), Error> {
        self.go_again(verdict, Outcome::Error(verdict), verdict.class.kind())
    }

    /// The attempt reached its cutoff. `Ok` means that the call goes again.
    pub fn on_cutoff(&mut self, verdict: Verdict) -> Result<(), Error> {
        if self.cutoff() == self.deadline {
            return Err(self.on_deadline(verdict));
        }
        self.go_again(verdict, Outcome::TimedOut, ErrorKind::Timeout)
    }

    /// The deadline has come, whatever the call was doing.
    pub fn on_deadline(&mut self, verdict: Verdict) -> Error {
        if self.finish(Outcome::Cut).is_some() {
            self.may_have_run |= verdict.class.may_have_run();
        }
        self.give_up(ErrorKind::Deadline.into())
    }

    /// The error with which the call ends now.
    pub fn give_up(&mut self, stop: Stop) -> Error {
        self.finish(Outcome::Dropped);
        self.stage = Stage::Done;
        self.guard.emit(Event::GaveUp(stop.kind));
        Error::new(self.guard.shared_name(), stop, self.attempts, self.may_have_run)
    }

    #[inline]
    fn begin_attempt(&mut self, mut ticket: Ticket, now: Instant) {
        ticket.sent_at = now;
        ticket.cutoff = earlier(self.deadline, self.attempt_timeout.map(|time| after(now, time)));
        self.stage = Stage::Running(ticket);
        self.attempts = self.attempts.saturating_add(1);
    }

    fn terms(&self) -> Terms {
        let setbacks = self.extras.as_ref().and_then(|extras| extras.setbacks.as_deref());
        let by_default = self.deadline.is_none().then_some(PATIENCE);
        Terms {
            started: self.started,
            deadline: earlier(self.deadline, self.start_by),
            expected_end: None,
            patience: self.guard.settings().values.patience.or(self.patience).or(by_default),
            priority: self.priority.unwrap_or_default(),
            waits_for_breaker: self.waits_for_breaker,
            history: setbacks.map_or(History::None, |setbacks| setbacks.history),
            is_owed: setbacks.is_none_or(Setbacks::is_owed),
            is_backlog: self.is_backlog,
            goes_first: setbacks.is_some_and(|setbacks| setbacks.throttles.goes_first()),
        }
    }

    fn extras(&mut self) -> ExtrasMut<'_> {
        self.extras.get_or_insert_with(|| Box::pin(Extras::default())).as_mut().project()
    }

    /// Gives up the call's slot or its place in line. Has a lesson if an attempt was running.
    fn finish(&mut self, outcome: Outcome) -> Option<Lesson> {
        let ticket = match mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Running(ticket) => ticket,
            Stage::Queued(key) => {
                self.guard.at_gate(|gate, now| gate.leave(key, now));
                return None;
            }
            Stage::New | Stage::Idle | Stage::Resting(_) | Stage::Done => return None,
        };
        let lesson = self.guard.at_gate(|gate, now| gate.finish(ticket, outcome, now));
        match outcome {
            Outcome::Success { .. } | Outcome::Error(Verdict { class: Class::Permanent, .. }) => {
                self.on_health();
            }
            // A probe that is throttled has shown nothing yet.
            Outcome::Error(Verdict { class: Class::Throttled(_), .. }) => {}
            _ => self.is_fleet_probe = false,
        }
        Some(lesson)
    }

    /// Records the gate's answer before any hook runs, so that a hook's panic cannot leak a slot.
    fn update(&mut self, ask: impl FnOnce(&mut Gate) -> Admission) -> Admission {
        self.guard.with_gate(|gate| {
            let admission = ask(gate);
            self.is_backlog |= matches!(admission, Admission::Queued { .. }) && gate.has_backlog();
            self.stage = match admission {
                Admission::Queued { key, .. } => Stage::Queued(key),
                Admission::Decided(Ok(ticket)) => Stage::Running(ticket),
                Admission::Decided(Err(_)) => Stage::Idle,
            };
            admission
        })
    }

    fn poll_timer(&mut self, at: Option<Instant>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(at) = at.map(tokio::time::Instant::from_std) else { return Poll::Pending };
        let mut timer = self.extras().timer;
        if timer.as_ref().get_ref().as_ref().is_none_or(|timer| timer.deadline() != at) {
            timer.set(Some(tokio::time::sleep_until(at)));
        }
        timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
    }
}

impl Drop for Run {
    #[inline]
    fn drop(&mut self) {
        if let Stage::Done | Stage::New | Stage::Idle = self.stage {
            return;
        }
        // A record that runs out of time in the middle of a call is not to blame.
        #[cfg(feature = "handler")]
        super::trouble::Trouble::note(None);
        if self.deadline.is_none() {
            self.guard.at_gate(|gate, now| gate.on_dropped(now - self.started, now));
        }
        self.finish(Outcome::Dropped);
    }
}
