//! The queue in front of a target's capacity: who goes next, and who should stop waiting.
//!
//! Each waiter keeps a timer for the moment at which it would give up. The gate has a
//! [timer] of its own for when time alone may let the next call through.

mod overload;
mod pass;
mod queue;
mod shed;
pub(super) mod timer;

use std::task::Waker;
use std::time::{Duration, Instant};

pub(super) use queue::Key;
use queue::{LANES, Queue};
use timer::Timer;

use super::capacity::{Capacity, Episode, History, Lesson, Outcome, Request, Ticket};
use super::error::Stop;
use super::settings::Values;
use super::share::Member;
use super::{ErrorKind, Event, Limit, Priority, Stats};
use crate::policy::trust::{Pass, tolerance};
use crate::policy::{after, earlier};

/// How long a call is willing to wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub started: Instant,
    pub deadline: Option<Instant>,
    /// When the call is expected to end: at its deadline, or when callers have been dropping theirs.
    /// The gate fills this in.
    pub expected_end: Option<Instant>,
    pub patience: Option<Duration>,
    pub priority: Priority,
    pub waits_for_breaker: bool,
    pub history: History,
    /// Whether the plain SDK would make this attempt, so that only a proven limit may prevent it.
    pub is_owed: bool,
    /// Whether the call has waited in a long queue before, and so returns to it.
    pub is_backlog: bool,
    /// Whether it joins the queue at the front.
    pub goes_first: bool,
}

impl Terms {
    fn request(&self) -> Request {
        Request { priority: self.priority, history: self.history }
    }

    /// How long the call waits for a limit that is not proven.
    fn tolerance(&self) -> Option<Duration> {
        self.expected_end.map(|at| tolerance(at - self.started))
    }
}

pub(super) enum Admission {
    Decided(Result<Ticket, Stop>),
    /// Ask again when woken, or at the alarm.
    Queued {
        key: Key,
        alarm: Option<Instant>,
    },
}

#[derive(Debug)]
struct Waiter {
    terms: Terms,
    waker: Option<Waker>,
    /// When it next asks to pass the limits that are not proven.
    asks_at: Option<Instant>,
    /// Whether it has asked before.
    has_asked: bool,
    /// The gate's count of calls served when it joined.
    served_before: u32,
    /// Whether it came to an open breaker, and so waits only while that holds calls.
    is_held: bool,
}

#[repr(C)]
#[derive(Debug)]
pub(super) struct Gate {
    pub capacity: Capacity,
    pub max_waiting: usize,
    /// The statistics as they were last published.
    #[cfg(feature = "metrics")]
    pub published: Stats,
    queue: Queue<Waiter, Result<Ticket, Stop>>,
    pub timer: Timer,
    /// Calls that have left the queue in their turn.
    served: u32,
    /// Calls that have joined the queue and have never been sent.
    unsent: u64,
    /// When a call last came to the queue for its first attempt.
    joined_at: Instant,
    /// When a call with no deadline was last dropped, and after how long.
    dropped: Option<(Instant, Duration)>,
    /// A recent moment, and the length of the queue then.
    mark: (Instant, usize),
    /// Until then, the calls of each priority that have deadlines are served newest first.
    overloaded_until: [Instant; LANES],
    shedding: Episode,
}

impl Gate {
    pub fn new(values: &Values, parent: Option<Member>, now: Instant) -> Self {
        Self {
            capacity: Capacity::new(values, parent, now),
            max_waiting: values.max_waiting,
            #[cfg(feature = "metrics")]
            published: Stats::default(),
            queue: Queue::new(),
            timer: Timer::default(),
            served: 0,
            unsent: 0,
            joined_at: now,
            dropped: None,
            mark: (now, 0),
            overloaded_until: [now; LANES],
            shedding: Episode::default(),
        }
    }

    /// Lets a call straight through if nothing stands in its way. It is the short way to what
    /// [`enter`](Self::enter) would answer.
    #[inline]
    pub fn walk_in(&mut self, deadline: Option<Instant>, now: Instant) -> Option<Ticket> {
        let may_go = self.is_empty() && deadline.is_none_or(|at| now < at);
        may_go.then(|| self.capacity.send_freely(now))?
    }

    /// A call wants to make an attempt.
    pub fn enter(&mut self, terms: Terms, waker: &Waker, now: Instant) -> Admission {
        let terms = self.with_expected_end(terms, now);
        if self.capacity.is_counting_time(now) {
            self.capacity.catch_up();
            self.capacity.expire_breaker(now);
        }
        if let Some(until) =
            self.capacity.breaker.refuses_until(now).filter(|_| !terms.waits_for_breaker)
        {
            return self.refuse(breaker_open(until - now), now);
        }
        if terms.deadline.is_some_and(|at| at <= now) {
            return self.refuse(ErrorKind::Deadline.into(), now);
        }
        if let Some(ticket) = self.admit_at_once(terms, now) {
            return Admission::Decided(Ok(ticket));
        }
        let again = terms.history != History::None;
        if !again && self.queue.len() >= self.max_waiting {
            let limit = Some(Limit::Waiting(self.max_waiting));
            let full = Stop { limit, ..self.held_back(ErrorKind::Full, now) };
            let Some(lesser) = self.queue.last_below(terms.priority as u8) else {
                self.dispatch(now);
                return self.refuse(full, now);
            };
            self.decide(lesser, Err(full), now);
        }
        if !again {
            self.unsent += 1;
            self.joined_at = now;
        }
        self.watch_growth(terms, now);
        let waiter = Waiter {
            terms,
            waker: None,
            asks_at: terms.tolerance().filter(|_| terms.is_owed).map(|time| after(now, time)),
            has_asked: false,
            served_before: self.served,
            is_held: !terms.waits_for_breaker && self.capacity.breaker.shut_until(now).is_some(),
        };
        let key = self.queue.push(waiter, terms.priority as u8, terms.goes_first);
        self.poll(key, waker, now)
    }

    /// A waiter asks whether its turn has come.
    pub fn poll(&mut self, key: Key, waker: &Waker, now: Instant) -> Admission {
        self.timer.use_current_runtime();
        if self.queue.is_in_line(key) {
            self.queue[key].waker = None;
            self.dispatch(now);
        }
        if self.queue.is_in_line(key) {
            self.ask_to_pass(key, now);
        }
        if self.queue.is_in_line(key)
            && let Some(alarm) = self.shed_or_keep(key, now)
        {
            self.queue[key].waker = Some(waker.clone());
            return Admission::Queued { key, alarm: earlier(alarm, self.queue[key].asks_at) };
        }
        let decision = self.queue.remove(key).expect("a waiter out of line has its answer");
        self.dispatch(now);
        self.hand_timer_on();
        Admission::Decided(decision)
    }

    /// A waiter was dropped. Whatever it had been granted goes to the next.
    pub fn leave(&mut self, key: Key, now: Instant) {
        if self.queue.is_in_line(key) && self.queue[key].terms.deadline.is_none() {
            let Terms { priority, started, .. } = self.queue[key].terms;
            self.on_overload(priority, after(now, now - started));
        }
        match self.queue.remove(key) {
            Some(Ok(ticket)) => drop(self.finish(ticket, Outcome::Dropped, now)),
            _ => self.dispatch(now),
        }
        self.hand_timer_on();
    }

    /// Ends an attempt that succeeded, if that wakes nobody, and says whether it has. It is the
    /// short way through [`finish`](Self::finish). Only a sample says when it `ended`.
    #[inline]
    pub fn walk_out(&mut self, ticket: &Ticket, ended: Option<Instant>) -> bool {
        self.is_empty() && self.capacity.succeed_freely(ticket, ended)
    }

    /// An attempt ended and gives up its slot.
    pub fn finish(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) -> Lesson {
        let lesson = self.capacity.learn(ticket, outcome, now);
        if let Some(cool_down) = lesson.failed_probe {
            while let Some((front, _)) = self.queue.ends() {
                self.decide(front, Err(breaker_open(cool_down)), now);
            }
        }
        self.release(now);
        lesson
    }

    /// Frees the slot of an attempt whose outcome has been learned.
    pub fn release(&mut self, now: Instant) {
        self.capacity.release();
        self.dispatch(now);
    }

    /// Lets through every waiter that there is room for.
    pub fn dispatch(&mut self, now: Instant) {
        while let Some((front, back)) = self.queue.ends() {
            let timed = |key| self.queue[key].terms.expected_end.is_some_and(|at| now < at);
            let priority = self.queue[front].terms.priority;
            let is_overloaded =
                now < self.overloaded_until[priority as usize] && timed(front) && timed(back);
            // Retries are at the front. They make poor probes, and should keep their attempts.
            let next =
                if is_overloaded || !self.capacity.breaker.is_closed() { back } else { front };
            if self.shed_or_keep(next, now).is_none() {
                continue;
            }
            match self.capacity.try_send(self.queue[next].terms.request(), Pass::None, now) {
                Ok(mut ticket) => {
                    ticket.was_queued = true;
                    self.served = self.served.wrapping_add(1);
                    self.decide(next, Ok(ticket), now);
                }
                Err(next_chance) => return self.timer.wake_by(next_chance),
            }
        }
        self.capacity.rest();
    }

    /// Has every waiter poll again.
    pub fn wake_all(&mut self) {
        let wakers = self.queue.iter_mut().filter_map(|waiter| waiter.waker.take());
        self.capacity.wakers.extend(wakers);
    }

    pub fn snapshot(&self, now: Instant) -> Stats {
        Stats { waiting: self.queue.len(), ..self.capacity.snapshot(now) }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    /// The timer may be on the runtime of a waiter that has left, which nobody need drive any longer.
    /// Another waiter moves it to its own when it is polled.
    fn hand_timer_on(&mut self) {
        let Some((front, back)) = self.queue.ends().filter(|_| self.timer.has_moved) else {
            return;
        };
        for key in [front, back] {
            self.capacity.wakers.extend(self.queue[key].waker.take());
        }
    }

    fn decide(&mut self, key: Key, decision: Result<Ticket, Stop>, now: Instant) {
        match decision {
            Ok(_) => self.unsent -= u64::from(self.queue[key].terms.history == History::None),
            Err(stop) => self.count_refusal(stop.kind, now),
        }
        self.capacity.wakers.extend(self.queue[key].waker.take());
        self.queue.answer(key, decision);
    }

    fn refuse(&mut self, stop: Stop, now: Instant) -> Admission {
        self.count_refusal(stop.kind, now);
        Admission::Decided(Err(stop))
    }

    fn count_refusal(&mut self, kind: ErrorKind, now: Instant) {
        self.capacity.stats.refusals += 1;
        if kind != ErrorKind::BreakerOpen && self.shedding.begins(now) {
            self.capacity.events.push(Event::SheddingBegan(kind));
        }
    }
}

pub(super) fn breaker_open(wait: Duration) -> Stop {
    Stop { retry_after: Some(wait), ..ErrorKind::BreakerOpen.into() }
}
