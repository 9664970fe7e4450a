//! What a guard knows of its target: whether an attempt may go now, and what each result teaches.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::settings::{Rate, Values};
use super::share::Member;
use super::thaw::Thaw;
use super::verdict::Class;
use super::{BreakerState, Event, Limit, Priority, Stats, Throttle, entropy};
use crate::policy::backoff::Backoff;
use crate::policy::breaker::{Breaker, Change, Generation, Harm};
use crate::policy::budget::Budget;
use crate::policy::latency::Latency;
use crate::policy::limit::Limiter;
use crate::policy::pace::Pacer;
use crate::policy::quota::Quota;
use crate::policy::{after, before};

/// How long nothing is sent after a throttle that no limit can absorb.
const PAUSE: Backoff = Backoff { base: Duration::from_millis(100), cap: Duration::from_secs(2) };

/// Throttles further apart than this are not one run. A waiting call tries well within it.
const STUCK_NEWS: Duration = Duration::from_secs(10);

const HASTE: Duration = Duration::from_secs(1);

/// The grant of a slot and a rate token for one attempt.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub sent_at: Instant,
    generation: Generation,
    /// Whether its duration is wanted.
    pub is_sample: bool,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Outcome {
    /// It is not `timed` if its duration was the caller's choice, as with a long poll.
    Success {
        timed: bool,
    },
    Error(Class),
    /// The call's deadline cut it short.
    Cut,
    Dropped,
}

/// Marks the first of a run of like events.
#[derive(Debug, Default)]
pub(super) struct Episode(Option<Instant>);

impl Episode {
    /// A run ends after this long without an event.
    const QUIET: Duration = Duration::from_secs(60);

    pub fn begins(&mut self, now: Instant) -> bool {
        self.0.replace(now).is_none_or(|last| now - last >= Self::QUIET)
    }
}

// What every call writes comes first, here and in the types around it and in it, so that threads
// pass one cache line between them and not five.
#[repr(C)]
#[derive(Debug)]
pub(super) struct Capacity {
    pub in_flight: u32,
    successes: u64,
    pacer: Pacer,
    pub breaker: Breaker,
    pub limiter: Limiter,
    pub budget: Budget,
    pub latency: Latency,
    pub thaw: Thaw,
    /// Holds the other counters.
    pub stats: Stats,
    /// Events to emit once the lock is released.
    pub events: Vec<Event>,
    /// Tasks and other guards to wake then.
    pub wakers: Vec<Waker>,
    parent: Option<Member>,
    /// Attempts that were rejected for good.
    rejections: u64,
    /// When the target last gave an answer other than a throttle, of those that were timed.
    pub answered_at: Instant,
    /// The first and the last throttle of a run in which the target has accepted nothing.
    stuck: Option<(Instant, Instant)>,
    quota: Option<Quota>,
    paused_until: Option<Instant>,
    /// Pauses since the last answer.
    pauses: u32,
    /// Until an attempt has succeeded, one that is cut sooner than this is no fault of the target.
    haste: Duration,
    breaker_enabled: bool,
    throttling: Episode,
    rng: fastrand::Rng,
    seeded: bool,
}

impl Capacity {
    pub fn new(values: &Values, parent: Option<Member>, now: Instant) -> Self {
        let Values { min_concurrency, initial_concurrency, max_concurrency, .. } = *values;
        Self {
            in_flight: 0,
            successes: 0,
            breaker: Breaker::new(values.thresholds()),
            limiter: Limiter::new(min_concurrency, initial_concurrency, max_concurrency),
            budget: Budget::new(values.retry_reserve, values.retry_ratio),
            latency: Latency::default(),
            thaw: Thaw::new(),
            stats: Stats::default(),
            events: Vec::new(),
            wakers: Vec::new(),
            parent,
            rejections: 0,
            answered_at: now,
            stuck: None,
            pacer: Pacer::new(now),
            quota: values.rate.and_then(|rate| rate.quota(now)),
            paused_until: None,
            pauses: 0,
            haste: values.deadline.map_or(HASTE, |deadline| (deadline / 2).min(HASTE)),
            breaker_enabled: values.breaker,
            throttling: Episode::default(),
            rng: values.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            seeded: values.seed.is_some(),
        }
    }

    /// Grants an attempt, or says when time alone might.
    pub fn try_send(
        &mut self,
        priority: Priority,
        now: Instant,
    ) -> Result<Ticket, Option<Instant>> {
        self.has_room(now).inspect_err(|_| self.rest())?;
        if let Some(parent) = &mut self.parent {
            parent.take(priority, now, &mut self.wakers)?;
        }
        self.in_flight += 1;
        if let Some(Err(next_token)) = self.quota.as_mut().map(|quota| quota.try_take(now)) {
            self.release();
            return Err(Some(next_token));
        }
        self.paused_until = None;
        self.pacer.on_send(now);
        let generation = self.breaker.on_send(now, || self.latency.slow().unwrap_or_default());
        Ok(Ticket { sent_at: now, generation, is_sample: true })
    }

    /// Grants an attempt if a slot is free and no other limit applies.
    #[inline]
    pub fn send_freely(&mut self, now: Instant) -> Option<Ticket> {
        let is_free = self.in_flight < self.limiter.slots()
            && self.breaker.is_closed()
            && self.quota.is_none()
            && self.paused_until.is_none()
            && !self.pacer.is_pacing()
            && !self.has_parent();
        is_free.then(|| {
            self.in_flight += 1;
            self.pacer.on_send(now);
            let is_sample = self.latency.wants_sample(now);
            Ticket { sent_at: now, generation: self.breaker.generation(), is_sample }
        })
    }

    /// Learns from a success and frees its slot, unless that changes a limit or the breaker's state.
    #[inline]
    pub fn succeed_freely(&mut self, ticket: Ticket, ended: Option<Instant>) -> bool {
        let is_free = self.breaker.is_closed()
            && self.pauses == 0
            && self.stuck.is_none()
            && !self.has_parent();
        if is_free {
            self.in_flight -= 1;
            self.successes += 1;
            if let Some(now) = ended {
                self.latency.on_success(now - ticket.sent_at, now);
                self.answered_at = now;
            }
            self.limiter.on_finished(ended.unwrap_or(ticket.sent_at));
            self.budget.on_success();
            self.breaker.on_success(ticket.generation, self.in_flight);
        }
        is_free
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        !self.events.is_empty() || !self.wakers.is_empty()
    }

    /// How many answers other than throttles the target has given.
    pub fn answers(&self) -> u64 {
        self.successes + self.stats.faults + self.stats.failures + self.rejections
    }

    pub fn release(&mut self) {
        self.in_flight -= 1;
        if let Some(parent) = &mut self.parent {
            parent.release(&mut self.wakers);
        }
    }

    /// Stops waiting for a slot of the parent's.
    pub fn rest(&mut self) {
        if let Some(parent) = &mut self.parent {
            parent.rest(&mut self.wakers);
        }
    }

    /// The guard's own limit, or its parent's if that is lower.
    pub fn slots(&self) -> u32 {
        self.limiter.slots().min(self.parent.as_ref().and_then(Member::slots).unwrap_or(u32::MAX))
    }

    #[cfg(feature = "dynamodb")]
    pub fn enable_breaker(&mut self, yes: bool) {
        self.breaker_enabled = yes;
        if !yes {
            self.breaker.close();
        }
    }

    #[inline]
    fn has_parent(&self) -> bool {
        self.parent.as_ref().is_some_and(Member::counts)
    }

    fn has_room(&mut self, now: Instant) -> Result<(), Option<Instant>> {
        let paused = self.paused_until.filter(|until| now < *until);
        let shut = paused.max(self.breaker.shut_until(now)).max(self.pacer.shut_until(now));
        if shut.is_some() {
            return Err(shut);
        }
        let slots = self.limiter.slots();
        if self.in_flight >= slots {
            let next_step = self.limiter.on_full(now);
            self.note_slots(slots);
            if self.in_flight >= self.limiter.slots() {
                return Err(next_step);
            }
        }
        Ok(())
    }

    /// Learns from an attempt that still counts as in flight.
    pub fn learn(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) {
        let (others, took) = (self.in_flight - 1, now - ticket.sent_at);
        match outcome {
            Outcome::Success { timed } => {
                self.successes += 1;
                self.on_finished(now);
                if timed {
                    self.latency.on_success(took, now);
                }
                self.on_health(ticket, others, now);
            }
            Outcome::Error(Class::Throttled(by)) => self.on_throttle(ticket, by, others, now),
            Outcome::Error(Class::NotRun | Class::MayHaveRun) => {
                self.on_harm(ticket, Harm::Fault, others, now);
            }
            // An attempt that had only its usual time, or less, was cut by the caller's haste.
            Outcome::Cut if took >= self.latency.slow().unwrap_or(self.haste) => {
                self.on_harm(ticket, Harm::Fault, others, now);
            }
            Outcome::Error(Class::Failed) => {
                self.on_finished(now);
                self.on_harm(ticket, Harm::Failure, others, now);
            }
            // A workload may be all misses, so a rejection has to count as a sign of health.
            Outcome::Error(Class::Permanent) => {
                self.rejections += 1;
                self.on_health(ticket, others, now);
            }
            Outcome::Cut | Outcome::Dropped => {
                self.breaker.on_no_evidence(ticket.generation, now);
            }
        }
    }

    /// Whether any cool-down or refill is counting time.
    pub fn is_counting_time(&self, now: Instant) -> bool {
        !self.breaker.is_closed()
            || self.quota.is_some()
            || self.paused_until.is_some()
            || self.pacer.rate(now).is_some()
    }

    /// Credits cool-downs and refills with time that a freeze hid. Runs before one is started, so
    /// that an old freeze is not credited to it, and before one is read.
    pub fn catch_up(&mut self) {
        let Some(gap) = self.thaw.missed() else { return };
        self.breaker.on_thaw(gap);
        self.limiter.on_thaw(gap);
        self.pacer.on_thaw(gap);
        self.paused_until = self.paused_until.map(|until| before(until, gap));
        self.stuck = self.stuck.map(|(first, last)| (before(first, gap), before(last, gap)));
        if let Some(quota) = &mut self.quota {
            quota.pass(gap);
        }
    }

    /// Since when the target has throttled everything, if that is still news.
    pub fn stuck_since(&self, now: Instant) -> Option<Instant> {
        self.stuck.filter(|(_, last)| now - *last < STUCK_NEWS).map(|(first, _)| first)
    }

    /// A number drawn evenly from `0.0..1.0`.
    pub fn roll(&mut self) -> f64 {
        if !self.seeded {
            self.rng.seed(self.rng.get_seed() ^ entropy());
        }
        self.rng.f64()
    }

    pub fn set_rate(&mut self, rate: Option<Rate>, now: Instant) {
        self.catch_up();
        self.quota = rate.and_then(|rate| rate.quota(now));
    }

    /// The limit that calls are waiting on.
    pub fn binding_limit(&self, now: Instant) -> Limit {
        match self.rate(now) {
            Some(rate) if self.in_flight < self.slots() && !self.waits_for_parent() => {
                Limit::Rate(rate)
            }
            _ => Limit::Concurrency(self.slots()),
        }
    }

    /// Whether the limits are known ones, and not still being raised.
    #[cfg(feature = "lambda")]
    pub fn is_at_limit(&self, now: Instant) -> bool {
        !self.limiter.is_climbing()
            || self.waits_for_parent()
            || matches!(self.binding_limit(now), Limit::Rate(_))
    }

    pub fn snapshot(&self, now: Instant) -> Stats {
        let breaker = match self.breaker.refuses_until(now) {
            Some(until) => BreakerState::Open(until - now),
            None if self.breaker.is_closed() => BreakerState::Closed,
            None => BreakerState::HalfOpen,
        };
        let (concurrency, latency) = (self.slots(), self.latency.mean());
        let Self { in_flight, successes, .. } = *self;
        Stats {
            in_flight,
            successes,
            concurrency,
            rate: self.rate(now),
            breaker,
            latency,
            ..self.stats
        }
    }

    fn rate(&self, now: Instant) -> Option<f64> {
        let stated = self.quota.as_ref().map(Quota::rate);
        self.pacer.rate(now).into_iter().chain(stated).reduce(f64::min)
    }

    fn on_finished(&mut self, now: Instant) {
        self.limiter.on_finished(now);
        self.parent.iter_mut().for_each(|parent| parent.on_finished(now));
    }

    fn waits_for_parent(&self) -> bool {
        self.parent.as_ref().is_some_and(Member::is_waiting)
    }

    fn on_answer(&mut self, now: Instant) {
        (self.answered_at, self.stuck, self.pauses) = (now, None, 0);
    }

    fn on_health(&mut self, ticket: Ticket, others: u32, now: Instant) {
        self.on_answer(now);
        self.budget.on_success();
        let change = self.breaker.on_success(ticket.generation, others);
        self.note_breaker(change);
    }

    fn on_harm(&mut self, ticket: Ticket, harm: Harm, others: u32, now: Instant) {
        match harm {
            Harm::Fault => self.stats.faults += 1,
            Harm::Failure => self.stats.failures += 1,
        }
        self.on_answer(now);
        if self.breaker_enabled {
            self.catch_up();
            let roll = self.roll();
            let change = self.breaker.on_harm(ticket.generation, harm, others, now, roll);
            self.note_breaker(change);
        }
    }

    fn on_throttle(&mut self, ticket: Ticket, by: Throttle, others: u32, now: Instant) {
        self.catch_up();
        self.stats.throttles += 1;
        self.breaker.on_no_evidence(ticket.generation, now);
        if self.throttling.begins(now) {
            self.events.push(Event::ThrottlingBegan(by));
        }
        let absorbed = match by {
            Throttle::Key => return,
            Throttle::Account if let Some(parent) = &mut self.parent => {
                parent.on_shared_throttle(others + 1, now - ticket.sent_at, now)
            }
            Throttle::Concurrency | Throttle::Account => {
                self.parent.iter_mut().for_each(|parent| parent.on_own_throttle(&mut self.wakers));
                let slots = self.limiter.slots();
                self.limiter.on_throttle(others, now - ticket.sent_at, now);
                self.note_slots(slots);
                others >= self.limiter.slots()
            }
            Throttle::Rate => {
                self.pacer.on_throttle(ticket.sent_at, now);
                self.events.extend(self.pacer.rate(now).map(Event::RateChanged));
                others > 0 || self.stuck_since(now).is_none()
            }
        };
        if others == 0 {
            self.stuck = Some((self.stuck_since(now).unwrap_or(now), now));
        }
        // Left alone, the next call in line would take the free slot and be throttled in turn.
        if !absorbed && self.paused_until.is_none() {
            let roll = self.roll();
            self.paused_until = Some(after(now, PAUSE.delay(self.pauses, roll)));
            self.pauses = self.pauses.saturating_add(1);
        }
    }

    fn note_slots(&mut self, before: u32) {
        if self.limiter.slots() != before {
            self.events.push(Event::ConcurrencyChanged(self.limiter.slots()));
        }
    }

    fn note_breaker(&mut self, change: Option<Change>) {
        let Some(change) = change else { return };
        self.events.push(match change {
            Change::Opened(cool_down) => Event::BreakerOpened(cool_down),
            Change::Reopened(cool_down) => Event::ProbeFailed(cool_down),
            Change::Closed => Event::BreakerClosed,
        });
    }
}
