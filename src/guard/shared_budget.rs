//! Concurrency that several guards share.
//!
//! A guard takes a slot here as the last step of granting one of its own, under its own lock. One
//! that is refused joins the queue, and is woken to try again once no lock is held.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::Priority;
use super::settings_error::{SettingsError, require};
use crate::policy::limit::Limiter;
use crate::policy::trust::{Bypass, LimitAction, Throttled};
use crate::sync::{Mutex, lock};

/// Concurrency that several guards share, such as a region's Lambda quota. Clones are the same budget.
///
/// Each slot that comes free goes to a guard that is below its [share](crate::Builder::share), then
/// to the most urgent call, and then to the guard that holds the fewest. So what one leaves idle is
/// lent to the others, and returns as their calls end.
///
/// ```
/// use sideline::{Guard, SharedBudget};
///
/// let database = SharedBudget::at_most(100)?;
/// let checkout = Guard::builder("checkout").parent(&database).share(60).build()?;
/// let reports = Guard::builder("reports").parent(&database).concurrency(1..=70).build()?;
/// # Ok::<(), sideline::SettingsError>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias("bulkhead", "concurrency pool"))]
pub struct SharedBudget(Arc<Mutex<Pool>>);

#[derive(Debug)]
struct Pool {
    limiter: Limiter,
    in_flight: u32,
    /// The guards that wait for a slot, in the order in which they get one. A guard that has been
    /// woken, and has yet to ask again, has no waker.
    queue: BTreeMap<Rank, Option<Waker>>,
    arrivals: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_its_share: bool,
    priority: Reverse<Priority>,
    held: u32,
    arrival: u64,
}

impl SharedBudget {
    /// A budget whose size is learned from throttles that are [account-wide](crate::Throttle::Account).
    pub fn new() -> Self {
        Self::of(u32::MAX)
    }

    /// A budget of `slots`, or of fewer while such throttles say so.
    ///
    /// # Errors
    ///
    /// If `slots` is zero.
    pub fn at_most(slots: u32) -> Result<Self, SettingsError> {
        require(slots >= 1, "slots", "at least 1").map(|()| Self::of(slots))
    }

    /// Its present size, unless nothing has limited it yet.
    pub fn concurrency(&self) -> Option<u32> {
        Some(lock(&self.0).limiter.slots()).filter(|slots| *slots < u32::MAX)
    }

    /// The attempts that hold one of its slots.
    pub fn in_flight(&self) -> u32 {
        lock(&self.0).in_flight
    }

    fn of(slots: u32) -> Self {
        let limiter = Limiter::new(1, slots, slots);
        Self(Arc::new(Mutex::new(Pool {
            limiter,
            in_flight: 0,
            queue: BTreeMap::new(),
            arrivals: 0,
        })))
    }
}

impl Default for SharedBudget {
    fn default() -> Self {
        Self::new()
    }
}

/// One guard's membership of a budget, which is that guard's parent.
#[derive(Debug)]
pub(super) struct Member {
    budget: SharedBudget,
    share: u32,
    /// Has the guard look at its queue again.
    waker: Waker,
    /// The slots that it holds, while it counts against the budget.
    held: Option<u32>,
    /// Whether it counts only from an account-wide throttle until a throttle of its own. A target
    /// with reserved concurrency then never waits for the others.
    auto_join: bool,
    rank: Option<Rank>,
}

impl Member {
    pub fn new(budget: SharedBudget, share: u32, auto_join: bool, waker: Waker) -> Self {
        Self { budget, share, waker, held: (!auto_join).then_some(0), auto_join, rank: None }
    }

    /// Whether the guard's attempts take slots of the budget.
    #[inline]
    pub fn counts(&self) -> bool {
        self.held.is_some()
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.rank.is_some()
    }

    #[inline]
    pub fn is_doubted(&self) -> bool {
        self.counts() && lock(&self.budget.0).limiter.is_doubted()
    }

    pub fn slots(&self) -> Option<u32> {
        self.held.and_then(|_| self.budget.concurrency())
    }

    /// Takes a slot. Or joins the queue, and says when time alone might bring one.
    pub fn take(
        &mut self,
        priority: Priority,
        bypass: Bypass,
        now: Instant,
        wakers: &mut Vec<Waker>,
    ) -> Result<(), Option<Instant>> {
        let Some(held) = &mut self.held else { return Ok(()) };
        let pool = &mut *lock(&self.budget.0);
        pool.limiter.expire(pool.in_flight, now);
        if (pool.limiter.slots()..pool.limiter.slots_with(bypass)).contains(&pool.in_flight) {
            pool.limiter.on_bypassed();
            *held += 1;
            pool.in_flight += 1;
            return Ok(());
        }
        pool.arrivals += 1;
        let mut arrival = pool.arrivals;
        if let Some(old) = self.rank.take() {
            pool.queue.remove(&old);
            arrival = old.arrival;
        }
        let rank = Rank {
            has_its_share: *held >= self.share,
            priority: Reverse(priority),
            held: *held,
            arrival,
        };
        let next_step = if pool.free() == 0 { pool.limiter.on_full(now) } else { None };
        let ahead = pool.queue.range(..rank).take(pool.free()).count();
        let result = if ahead < pool.free() {
            *held += 1;
            pool.in_flight += 1;
            Ok(())
        } else {
            self.rank = Some(rank);
            pool.queue.insert(rank, Some(self.waker.clone()));
            Err(next_step.or_else(|| pool.limiter.next_step(now)))
        };
        pool.wake_next(wakers);
        result
    }

    /// Leaves the queue, because the guard has no call that waits for the budget alone.
    pub fn leave_queue(&mut self, wakers: &mut Vec<Waker>) {
        if let Some(rank) = self.rank.take() {
            let pool = &mut *lock(&self.budget.0);
            pool.queue.remove(&rank);
            pool.wake_next(wakers);
        }
    }

    pub fn release(&mut self, wakers: &mut Vec<Waker>) {
        if let Some(held) = &mut self.held {
            let pool = &mut *lock(&self.budget.0);
            *held -= 1;
            pool.in_flight -= 1;
            pool.wake_next(wakers);
        }
    }

    pub fn on_finished(&mut self, now: Instant) {
        if self.held.is_some() {
            let pool = &mut *lock(&self.budget.0);
            pool.limiter.on_finished(pool.in_flight, now);
        }
    }

    /// One of the guard's attempts met the shared limit. Also says whether the budget is now full.
    pub fn on_shared_throttle(
        &mut self,
        throttled: &Throttled,
        is_costly: bool,
        now: Instant,
    ) -> (LimitAction, bool) {
        let pool = &mut *lock(&self.budget.0);
        let own = throttled.others + 1;
        if self.held.is_none() {
            // The size was learned without these attempts.
            self.held = Some(own);
            pool.in_flight += own;
            pool.limiter.widen(own);
        }
        let others = pool.in_flight - 1;
        let action = pool.limiter.on_throttle(&Throttled { others, ..*throttled }, is_costly, now);
        (action, others >= pool.limiter.slots())
    }

    pub fn on_own_throttle(&mut self, wakers: &mut Vec<Waker>) {
        if let Some(held) = self.held.take_if(|_| self.auto_join) {
            self.leave_queue(wakers);
            let pool = &mut *lock(&self.budget.0);
            pool.in_flight -= held;
            pool.wake_next(wakers);
        }
    }
}

impl Pool {
    fn free(&self) -> usize {
        self.limiter.slots().saturating_sub(self.in_flight) as usize
    }

    /// Wakes as many guards as there are free slots.
    fn wake_next(&mut self, wakers: &mut Vec<Waker>) {
        let free = self.free();
        wakers.extend(self.queue.values_mut().take(free).filter_map(Option::take));
    }
}
