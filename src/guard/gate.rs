//! The queue in front of a target's capacity: who goes next, and who should stop waiting.
//!
//! There is no background task. Each waiter keeps a timer for the moment at which it would give
//! up, and the newest of the highest priority also wakes when time alone may let the next call through.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::capacity::{Capacity, Episode, Outcome, Ticket};
use super::error::Stop;
use super::queue::{Key, LANES, Queue};
use super::settings::Values;
use super::share::Member;
use super::{ErrorKind, Event, Limit, Priority, Stats};
use crate::policy::{after, before, earlier, seconds};

/// An attempt in flight counts as progress for as long as the longest Lambda function can run.
const LONGEST_RUN: Duration = Duration::from_secs(1800);

/// The least time after which a shed call is told to come back.
const SOONEST_RETURN: Duration = Duration::from_secs(1);

/// How long a call is willing to wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub started: Instant,
    pub deadline: Option<Instant>,
    pub patience: Option<Duration>,
    pub priority: Priority,
    pub waits_for_breaker: bool,
    /// Set by the gate on a call that only the breaker's grace has let in.
    pub is_on_grace: bool,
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
    /// When time alone may let the next call through.
    next_chance: Option<Instant>,
    /// The waiter that was last told to wake by then, and its alarm.
    on_duty: Option<(Key, Instant)>,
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
            next_chance: None,
            on_duty: None,
            overloaded_until: [now; LANES],
            shedding: Episode::default(),
        }
    }

    /// Lets a call straight through if nothing stands in its way. It is the short way to what
    /// [`enter`](Self::enter) would answer.
    #[inline]
    pub fn walk_in(&mut self, deadline: Option<Instant>, now: Instant) -> Option<Ticket> {
        let may_go = self.is_empty() && !self.is_too_late(deadline, now);
        may_go.then(|| self.capacity.send_freely(now))?
    }

    /// A call wants to make an attempt. One that has made an attempt before goes to the front.
    pub fn enter(&mut self, terms: Terms, again: bool, waker: &Waker, now: Instant) -> Admission {
        if self.capacity.is_counting_time(now) {
            self.capacity.catch_up();
        }
        if let Some(until) =
            self.capacity.breaker.refuses_until(now).filter(|_| !terms.waits_for_breaker)
        {
            return self.refuse(breaker_open(until - now), now);
        }
        if self.is_too_late(terms.deadline, now) {
            return self.refuse(ErrorKind::Deadline.into(), now);
        }
        if self.is_empty()
            && let Ok(ticket) = self.capacity.try_send(terms.priority, now)
        {
            return Admission::Decided(Ok(ticket));
        }
        if !again && self.queue.len() >= self.max_waiting {
            let limit = Some(Limit::Waiting(self.max_waiting));
            let full = Stop { limit, ..self.held_back(ErrorKind::Full, now) };
            let Some(lesser) = self.queue.last_below(terms.priority as u8) else {
                self.dispatch(now);
                return self.refuse(full, now);
            };
            self.decide(lesser, Err(full), now);
        }
        let is_on_grace =
            !terms.waits_for_breaker && self.capacity.breaker.shut_until(now).is_some();
        let terms = Terms { is_on_grace, ..terms };
        let key = self.queue.push(Waiter { terms, waker: None }, terms.priority as u8, again);
        self.poll(key, waker, now)
    }

    /// A waiter asks whether its turn has come.
    pub fn poll(&mut self, key: Key, waker: &Waker, now: Instant) -> Admission {
        self.on_duty.take_if(|(waiter, _)| *waiter == key);
        let mut alarm = None;
        if self.queue.is_in_line(key) {
            self.queue[key].waker = None;
            alarm = self.shed_or_keep(key, now).unwrap_or_default();
            self.dispatch(now);
        }
        if !self.queue.is_in_line(key)
            && let Some(decision) = self.queue.remove(key)
        {
            return Admission::Decided(decision);
        }
        if self.queue.ends().is_some_and(|(_, back)| back == key) {
            alarm = earlier(alarm, self.next_chance);
            self.on_duty = alarm.map(|at| (key, at));
        }
        self.queue[key].waker = Some(waker.clone());
        Admission::Queued { key, alarm }
    }

    /// A waiter was dropped. Whatever it had been granted goes to the next.
    pub fn leave(&mut self, key: Key, now: Instant) {
        match self.queue.remove(key) {
            Some(Ok(ticket)) => self.finish(ticket, Outcome::Dropped, now),
            _ => self.dispatch(now),
        }
    }

    /// Ends an attempt that succeeded, if that wakes nobody, and says whether it has. It is the
    /// short way through [`finish`](Self::finish). Only a sample says when it `ended`.
    #[inline]
    pub fn walk_out(&mut self, ticket: Ticket, ended: Option<Instant>) -> bool {
        self.is_empty() && self.capacity.succeed_freely(ticket, ended)
    }

    /// An attempt ended and gives up its slot.
    pub fn finish(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) {
        self.capacity.learn(ticket, outcome, now);
        // Calls in line sit out a first cool-down, so that a blip does not cost a whole burst.
        if let Some(&Event::ProbeFailed(cool_down)) = self.capacity.events.last() {
            while let Some((front, _)) = self.queue.ends() {
                self.decide(front, Err(breaker_open(cool_down)), now);
            }
        }
        self.release(now);
    }

    /// Frees the slot of an attempt whose outcome has been learned.
    pub fn release(&mut self, now: Instant) {
        self.capacity.release();
        self.dispatch(now);
    }

    /// Lets through every waiter that there is room for.
    pub fn dispatch(&mut self, now: Instant) {
        while let Some((front, back)) = self.queue.ends() {
            let timed = |key| self.queue[key].terms.deadline.is_some();
            let priority = self.queue[front].terms.priority;
            let newest_first =
                now < self.overloaded_until[priority as usize] && timed(front) && timed(back);
            let next = if newest_first { back } else { front };
            if self.shed_or_keep(next, now).is_none() {
                continue;
            }
            match self.capacity.try_send(priority, now) {
                Ok(ticket) => self.decide(next, Ok(ticket), now),
                Err(next_chance) => return self.wake_by(back, next_chance),
            }
        }
        self.capacity.rest();
    }

    /// Whether a call should give up on a target that makes no progress. If not, when to ask again.
    pub fn check_progress(&self, terms: Terms, now: Instant) -> Result<Option<Instant>, Stop> {
        let Some(patience) = terms.patience else { return Ok(None) };
        let Capacity { in_flight, answered_at, .. } = &self.capacity;
        // The target's time counts and not the call's, so calls to one that is known to be stuck
        // do not each wait it out.
        let stuck = self.capacity.stuck_since(now).map(|since| after(since, patience));
        let stalled = match in_flight {
            0 => stuck.is_some_and(|at| at <= now),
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
        let wait = seconds(each.as_secs_f64() * self.queue.len() as f64).max(SOONEST_RETURN);
        Stop { kind, limit: Some(limit), retry_after: Some(wait) }
    }

    /// If the line is full, how many calls it takes for one caller to be the cause.
    #[cfg(feature = "lambda")]
    pub fn crowd(&mut self, now: Instant) -> Option<u32> {
        /// A shorter queue comes and goes by chance.
        const FEWEST: u32 = 16;
        let crowd = (self.capacity.slots() / 2).max(FEWEST);
        (self.queue.len() >= crowd as usize && self.capacity.is_at_limit(now)).then_some(crowd)
    }

    pub fn snapshot(&self, now: Instant) -> Stats {
        Stats { waiting: self.queue.len(), ..self.capacity.snapshot(now) }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    #[inline]
    fn is_too_late(&self, deadline: Option<Instant>, now: Instant) -> bool {
        deadline.is_some_and(|at| self.capacity.latency.rules_out(at, now))
    }

    /// Sheds a waiter whose wait is in vain. If it is kept, returns when to look at it again.
    fn shed_or_keep(&mut self, key: Key, now: Instant) -> Option<Option<Instant>> {
        let terms = self.queue[key].terms;
        let last_start = terms
            .deadline
            .map(|at| before(at, self.capacity.latency.reserve(at - terms.started, now)));
        let grace = self.capacity.breaker.grace().filter(|_| terms.is_on_grace);
        let stop = if grace.is_some_and(|end| end <= now) {
            breaker_open(
                self.capacity.breaker.shut_until(now).map_or(Duration::ZERO, |at| at - now),
            )
        } else if last_start.is_some_and(|at| at <= now) {
            // Order of arrival is failing. It gets another chance once shedding has stopped for as
            // long as this call waited.
            let until = &mut self.overloaded_until[terms.priority as usize];
            *until = after(now, now - terms.started).max(*until);
            self.held_back(ErrorKind::Deadline, now)
        } else {
            match self.check_progress(terms, now) {
                Ok(recheck) => return Some(earlier(earlier(last_start, recheck), grace)),
                Err(stalled) => stalled,
            }
        };
        self.decide(key, Err(stop), now);
        None
    }

    fn decide(&mut self, key: Key, decision: Result<Ticket, Stop>, now: Instant) {
        if let Err(stop) = decision {
            self.count_refusal(stop.kind, now);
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

    /// Has `key` wake by `next_chance`, if it is not going to anyway.
    fn wake_by(&mut self, key: Key, next_chance: Option<Instant>) {
        self.next_chance = next_chance;
        let alarm = self.on_duty.filter(|(waiter, _)| *waiter == key).map(|(_, at)| at);
        if earlier(alarm, next_chance) != alarm {
            self.capacity.wakers.extend(self.queue[key].waker.take());
        }
    }
}

pub(super) fn breaker_open(wait: Duration) -> Stop {
    Stop { retry_after: Some(wait), ..ErrorKind::BreakerOpen.into() }
}
