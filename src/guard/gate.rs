//! The queue in front of a target's capacity: who goes next, and who should stop waiting.
//!
//! Each waiter keeps a timer for the moment at which it would give up. The gate has a
//! [timer](super::timer) of its own for when time alone may let the next call through.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::capacity::{Capacity, Episode, History, Lesson, Outcome, Request, Ticket};
use super::error::Stop;
use super::queue::{Key, LANES, Queue};
use super::settings::Values;
use super::share::Member;
use super::timer::Timer;
use super::{ErrorKind, Event, Limit, Priority, Stats};
use crate::policy::breaker::BLIP;
use crate::policy::trust::{CLUSTER, Pass, tolerance};
use crate::policy::{MEMORY, after, before, earlier, seconds};

/// An attempt in flight counts as progress for as long as the longest Lambda function can run.
const LONGEST_RUN: Duration = Duration::from_secs(1800);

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
    /// Calls that have come and were not let through at once, less those that have since been sent.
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

    /// A call wants to make an attempt. One that has made an attempt before goes to the front.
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

    /// If the line is full, how many calls it takes for one caller to be the cause.
    #[cfg(feature = "lambda")]
    pub fn crowd(&mut self, now: Instant) -> Option<u32> {
        /// A shorter queue comes and goes by chance.
        const FEWEST: u32 = 16;
        let crowd = (self.capacity.slots() / 2).max(FEWEST);
        (self.queue.len() >= crowd as usize && self.capacity.is_at_limit(now)).then_some(crowd)
    }

    /// How many calls have been sent or have joined the queue.
    pub fn arrivals(&self) -> u64 {
        self.capacity.calls + self.unsent
    }

    /// Whether so many calls wait that the gate spaces them out, and they need no long backoff.
    pub fn has_backlog(&self) -> bool {
        self.queue.len() >= CLUSTER as usize
    }

    pub fn snapshot(&self, now: Instant) -> Stats {
        Stats { waiting: self.queue.len(), ..self.capacity.snapshot(now) }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    /// Grants an attempt to a call that has just come, if no waiter has a better claim.
    fn admit_at_once(&mut self, terms: Terms, now: Instant) -> Option<Ticket> {
        let may_pass = terms.is_owed && !terms.is_backlog && self.capacity.has_doubt();
        if may_pass && !self.is_outranked(terms.priority) {
            // What room there is within the limits goes to the waiters first.
            self.dispatch(now);
            return self.capacity.try_send(terms.request(), Pass::Doubted, now).ok();
        }
        let ticket =
            self.is_empty().then(|| self.capacity.try_send(terms.request(), Pass::None, now));
        ticket?.ok()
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

    /// Whether calls have joined the queue well after this one began.
    fn has_newer(&self, terms: Terms) -> bool {
        terms.tolerance().is_some_and(|time| self.joined_at - terms.started > time)
    }

    fn is_outranked(&self, priority: Priority) -> bool {
        self.queue.ends().is_some_and(|(front, _)| self.queue[front].terms.priority > priority)
    }

    /// Lets a waiter past the limits that are not proven, if they put its deadline at risk.
    fn ask_to_pass(&mut self, key: Key, now: Instant) {
        let Waiter { terms, asks_at, has_asked, served_before, .. } = self.queue[key];
        if asks_at.is_none_or(|at| now < at) {
            return;
        }
        let Some(deadline) = terms.expected_end.filter(|end| now < *end) else {
            self.queue[key].asks_at = None;
            return;
        };
        let served = self.served.wrapping_sub(served_before);
        let to_drain =
            (now - terms.started).as_secs_f64() * self.queue.len() as f64 / f64::from(served);
        let spare =
            before(deadline, self.capacity.latency.reserve(deadline - terms.started, true)) - now;
        let is_in_burst = self.has_backlog() && !self.has_newer(terms);
        let is_at_risk = to_drain > (deadline - now).as_secs_f64() / 2.0;
        let is_ramping = self.capacity.is_ramping();
        // A contended target has little room at any one moment, so a burst spreads out its attempts.
        let is_due = is_ramping || (is_at_risk && (has_asked || !is_in_burst));
        // A steady stream gives a new limit time to prove itself. A burst could be lost whole by then.
        let pass = if is_ramping || is_in_burst { Pass::Unproven } else { Pass::Doubted };
        if is_due
            && !self.is_outranked(terms.priority)
            && let Ok(ticket) = self.capacity.try_send(terms.request(), pass, now)
        {
            return self.decide(key, Ok(ticket), now);
        }
        let longest = if is_in_burst { spare / 2 } else { 2 * (now - terms.started) };
        let wait = longest.mul_f64(self.capacity.roll()).max(terms.tolerance().unwrap_or_default());
        let waiter = &mut self.queue[key];
        waiter.asks_at = Some(after(now, wait));
        waiter.has_asked = true;
    }

    /// A queue that keeps growing will lose calls, and in order of arrival it delays all the others.
    fn watch_growth(&mut self, terms: Terms, now: Instant) {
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

    fn on_overload(&mut self, priority: Priority, until: Instant) {
        let overloaded_until = &mut self.overloaded_until[priority as usize];
        *overloaded_until = until.max(*overloaded_until);
        self.capacity.losing_until = after(until, MEMORY);
    }

    /// Sheds a waiter whose wait is in vain. If it is kept, returns when to look at it again.
    fn shed_or_keep(&mut self, key: Key, now: Instant) -> Option<Option<Instant>> {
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
