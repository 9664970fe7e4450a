//! What a guard knows of its target: whether an attempt may go now, and what each result teaches.

mod learn;
mod throttle;
mod ticket;

use std::task::Waker;
use std::time::{Duration, Instant};

pub(super) use throttle::PAUSE;
pub(super) use ticket::{History, Lesson, Outcome, Request, Ticket};

use super::settings::{Rate, Values};
use super::share::Member;
use super::thaw::Thaw;
use super::{BreakerState, Event, Limit, Stats, entropy};
use crate::policy::breaker::{BLIP, Breaker, Change};
use crate::policy::budget::RetryBudget;
use crate::policy::cluster::Cluster;
use crate::policy::congestion::Congestion;
use crate::policy::latency::Latency;
use crate::policy::limit::Limiter;
use crate::policy::outage::Position;
use crate::policy::pace::Pacer;
use crate::policy::quota::Quota;
use crate::policy::trust::Pass;
use crate::policy::{MEMORY, before};

/// Marks the first of a run of like events.
#[derive(Debug, Default)]
pub(super) struct Episode(Option<Instant>);

impl Episode {
    pub fn begins(&mut self, now: Instant) -> bool {
        self.0.replace(now).is_none_or(|last| now - last >= MEMORY)
    }
}

// What every call writes comes first, here and in the types around it and in it, so that threads
// pass one cache line between them and not five.
#[repr(C)]
#[derive(Debug)]
pub(super) struct Capacity {
    pub in_flight: u32,
    /// Attempts, in a count that wraps.
    sent: u32,
    /// Calls that have made a first attempt.
    pub calls: u64,
    /// Retries that count as new calls, because no new call was sent since their throttle. Other
    /// retries are no evidence about the target: the same key may be refused every time.
    stand_ins: u64,
    successes: u64,
    pacer: Pacer,
    pub breaker: Breaker,
    pub limiter: Limiter,
    pub budget: RetryBudget,
    pub latency: Latency,
    congestion: Congestion,
    /// The latest throttles, or faults if the target has never throttled.
    throttles: Cluster,
    /// A minute after the queue last grew or lost a call.
    pub losing_until: Instant,
    pub thaw: Thaw,
    /// Holds the other counters.
    pub stats: Stats,
    /// Events to emit once the lock is released.
    pub events: Vec<Event>,
    /// Tasks and other guards to wake then.
    pub wakers: Vec<Waker>,
    parent: Option<Member>,
    /// When the target last gave an answer other than a throttle, of those that were timed.
    pub answered_at: Instant,
    /// The first and the last throttle of a run in which the target has accepted nothing.
    stuck: Option<(Instant, Instant)>,
    quota: Option<Quota>,
    paused_until: Option<Instant>,
    /// Pauses since the last answer.
    pauses: u32,
    /// Until an attempt has succeeded, one that is cut sooner than this is no fault of the target.
    min_timeout_fault: Duration,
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
            sent: 0,
            calls: 0,
            stand_ins: 0,
            successes: 0,
            breaker: Breaker::new(values.thresholds(), values.breaker_cool_down),
            limiter: Limiter::new(min_concurrency, initial_concurrency, max_concurrency),
            budget: RetryBudget::new(values.retry_budget()),
            latency: Latency::default(),
            congestion: Congestion::new(now),
            throttles: Cluster::default(),
            losing_until: now,
            thaw: Thaw::new(),
            stats: Stats::default(),
            events: Vec::new(),
            wakers: Vec::new(),
            parent,
            answered_at: now,
            stuck: None,
            pacer: Pacer::new(now),
            quota: values.rate.and_then(|rate| rate.quota(now)),
            paused_until: None,
            pauses: 0,
            min_timeout_fault: values.deadline.map_or(BLIP, |deadline| (deadline / 2).min(BLIP)),
            breaker_enabled: values.breaker,
            throttling: Episode::default(),
            rng: values.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            seeded: values.seed.is_some(),
        }
    }

    /// Grants an attempt, or says when time alone might.
    pub fn try_send(
        &mut self,
        request: Request,
        pass: Pass,
        now: Instant,
    ) -> Result<Ticket, Option<Instant>> {
        self.has_room(pass, now).inspect_err(|_| self.rest())?;
        if let Some(parent) = &mut self.parent {
            parent.take(request.priority, pass, now, &mut self.wakers)?;
        }
        if self.in_flight >= self.limiter.slots() {
            self.limiter.on_passed();
        }
        self.in_flight += 1;
        if let Some(Err(next_token)) = self.quota.as_mut().map(|quota| quota.try_take(now)) {
            self.release();
            return Err(Some(next_token));
        }
        self.paused_until.take_if(|until| *until <= now);
        self.breaker.on_send(self.latency.slow().unwrap_or_default(), now);
        Ok(self.ticket(request.history, true, now))
    }

    /// Grants a first attempt if a slot is free and no other limit applies.
    #[inline]
    pub fn send_freely(&mut self, now: Instant) -> Option<Ticket> {
        let is_free = self.in_flight < self.own_slots()
            && self.breaker.is_closed()
            && self.quota.is_none()
            && self.paused_until.is_none()
            && !self.pacer.is_pacing()
            && !self.has_parent();
        is_free.then(|| {
            self.in_flight += 1;
            let is_sample = self.latency.wants_sample(now);
            self.ticket(History::None, is_sample, now)
        })
    }

    #[inline]
    fn ticket(&mut self, history: History, is_sample: bool, now: Instant) -> Ticket {
        self.pacer.on_send(now);
        self.sent = self.sent.wrapping_add(1);
        let is_stand_in = history == History::Throttled(self.calls);
        if history == History::None {
            self.calls += 1;
        } else if is_stand_in {
            self.stand_ins += 1;
        }
        let is_repeat = history != History::None && !is_stand_in;
        Ticket {
            sent_at: now,
            generation: self.breaker.generation(),
            position: Position { index: self.calls + self.stand_ins, is_repeat },
            sent: self.sent,
            in_flight: self.in_flight,
            was_queued: false,
            cutoff: None,
            is_sample,
        }
    }

    /// Whether no throttle has lowered any limit yet.
    pub fn is_ramping(&self) -> bool {
        self.limiter.is_ramping() && !self.pacer.is_pacing() && self.slots() == self.own_slots()
    }

    /// Whether new calls may pass some limit.
    pub fn has_doubt(&self) -> bool {
        self.limiter.is_doubted()
            || self.pacer.is_doubted()
            || self.parent.as_ref().is_some_and(Member::is_doubted)
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        !self.events.is_empty() || !self.wakers.is_empty()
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
        self.own_slots().min(self.parent.as_ref().and_then(Member::slots).unwrap_or(u32::MAX))
    }

    #[inline]
    fn own_slots(&self) -> u32 {
        self.limiter.slots().min(self.uncongested_slots())
    }

    #[inline]
    fn uncongested_slots(&self) -> u32 {
        self.congestion.slots().map_or(u32::MAX, |slots| slots.max(self.limiter.min()))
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

    fn has_room(&mut self, pass: Pass, now: Instant) -> Result<(), Option<Instant>> {
        self.expire_breaker(now);
        self.limiter.expire(self.in_flight, now);
        self.congestion.expire(now);
        let may_pass = pass != Pass::None && self.has_doubt();
        let paused = self.paused_until.filter(|until| now < *until && !may_pass);
        let shut = paused.max(self.breaker.shut_until(now)).max(self.pacer.shut_until(pass, now));
        if shut.is_some() || self.in_flight >= self.uncongested_slots() {
            return Err(shut);
        }
        if self.in_flight >= self.limiter.slots_with(pass) {
            let slots = self.own_slots();
            let next_step = self.limiter.on_full(now);
            self.note_slots(slots);
            if self.in_flight >= self.limiter.slots() {
                return Err(next_step);
            }
        }
        Ok(())
    }

    /// Lets the breaker make the change that time alone has brought.
    pub fn expire_breaker(&mut self, now: Instant) {
        let change = self.breaker.on_time(now);
        self.note_breaker(change);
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

    /// The first and the last throttle of a run in which the target has accepted nothing, if that
    /// is still news. A waiting call tries well within the time allowed.
    pub fn stuck(&self, now: Instant) -> Option<(Instant, Instant)> {
        self.stuck.filter(|(_, last)| now - *last < MEMORY / 4)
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
            _ if self.breaker.is_closed_by(now) => BreakerState::Closed,
            Some(until) => BreakerState::Open(until - now),
            None => BreakerState::HalfOpen,
        };
        let concurrency = self.slots();
        let latency = self.latency.mean();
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

    fn sent_after(&self, ticket: Ticket) -> u32 {
        self.sent.wrapping_sub(ticket.sent)
    }

    fn waits_for_parent(&self) -> bool {
        self.parent.as_ref().is_some_and(Member::is_waiting)
    }

    fn note_slots(&mut self, before: u32) {
        if self.own_slots() != before {
            self.events.push(Event::ConcurrencyChanged(self.own_slots()));
        }
    }

    fn note_breaker(&mut self, change: Option<Change>) {
        self.events.extend(change.map(|change| match change {
            Change::Opened(cool_down) => Event::BreakerOpened(cool_down),
            Change::ProbeFailed(cool_down) => Event::ProbeFailed(cool_down),
            Change::Closed => Event::BreakerClosed,
        }));
    }
}
