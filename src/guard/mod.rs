//! The async shell around the policies.

mod builder;
mod call;
mod capacity;
#[cfg(any(feature = "aws", feature = "tower"))]
pub(crate) mod connect;
pub(crate) mod error;
pub(crate) mod fleet;
mod gate;
mod keyed;
#[cfg(feature = "metrics")]
mod meters;
mod priority;
pub(crate) mod run;
mod scope;
pub(crate) mod settings;
mod share;
mod sight;
mod thaw;
#[cfg(feature = "handler")]
pub(crate) mod trouble;
pub(crate) mod verdict;

use std::fmt;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::{Arc, PoisonError, Weak};
#[cfg(not(feature = "loom"))]
use std::sync::{Mutex, MutexGuard};
use std::task::{Wake, Waker};
use std::time::{Instant, SystemTime};

pub use builder::Builder;
pub use call::Call;
pub use error::{Error, ErrorKind, Limit};
use gate::Gate;
pub use keyed::Guards;
// Only the package in `tests/loom` has this feature.
#[cfg(feature = "loom")]
use loom::sync::{Mutex, MutexGuard};
pub use priority::Priority;
pub use scope::Scope;
pub use settings::{Rate, Settings, SettingsError};
pub use share::SharedBudget;
pub use sight::{BreakerState, Event, Stats};
pub use verdict::{Throttle, Verdict};

/// Guards the calls to one target with retries, a circuit breaker, and limits that it learns.
///
/// Clones are cheap and share their state. Calls need a tokio runtime with its timer enabled.
///
/// ```
/// use sideline::Guard;
///
/// # async fn fetch_invoice(id: u32) -> std::io::Result<u32> { Ok(id) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let guard = Guard::builder("billing-api").build()?;
/// let invoice = guard.call(|| fetch_invoice(7)).await?;
/// assert_eq!(guard.stats().successes, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

#[repr(C)]
struct Shared {
    gate: Mutex<Gate>,
    name: Arc<str>,
    settings: Settings,
    built_at: Instant,
    fleet: Option<Arc<dyn fleet::Fleet>>,
    /// Registered on first use, by when the application has installed its recorder.
    #[cfg(feature = "metrics")]
    meters: std::sync::OnceLock<meters::Meters>,
    /// The first AWS account that named this target.
    #[cfg(feature = "aws")]
    account: std::sync::OnceLock<Box<str>>,
}

impl Guard {
    /// Starts a guard with default settings. Its errors and events carry `name`.
    pub fn builder(name: impl AsRef<str>) -> Builder<Self> {
        Builder::new(name.as_ref().into())
    }

    /// Runs `operation` once for each attempt, and not before that attempt is admitted.
    ///
    /// Handing over a closure says that it may be repeated. The methods of [`Call`] say otherwise,
    /// set a deadline, or tell throttles from faults.
    ///
    /// # Errors
    ///
    /// The call ends with an [`Error`] if the guard refuses it, or if an attempt fails and no other
    /// may follow.
    pub fn call<Op, Fut, T, E>(&self, operation: Op) -> Call<Op, Fut, E>
    where
        Op: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        Call::new(self.clone(), operation)
    }

    /// The name of the target.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A snapshot of the limits, the queue, the breaker and the counters.
    pub fn stats(&self) -> Stats {
        self.with_fleet(self.own_stats())
    }

    fn with_fleet(&self, own: Stats) -> Stats {
        let by_fleet = self.0.fleet.as_ref().and_then(|fleet| fleet.shut_for());
        Stats { breaker: by_fleet.map_or(own.breaker, BreakerState::Open), ..own }
    }

    pub(crate) fn own_stats(&self) -> Stats {
        self.at_gate(|gate, now| {
            gate.capacity.catch_up();
            gate.snapshot(now)
        })
    }

    /// Changes the [concurrency bounds](Builder::concurrency). Attempts in flight are not disturbed.
    ///
    /// # Errors
    ///
    /// If the range is empty or starts at zero.
    pub fn set_concurrency(&self, bounds: RangeInclusive<u32>) -> Result<(), SettingsError> {
        let (min, max) = bounds.into_inner();
        settings::check_concurrency(min, max)?;
        self.change(|gate, _| gate.capacity.limiter.set_bounds(min, max));
        Ok(())
    }

    /// Changes or removes the [quota](Builder::rate). A new quota starts with its full burst.
    ///
    /// # Errors
    ///
    /// If the rate or its burst is zero, or the burst takes over a year to refill.
    pub fn set_rate(&self, rate: Option<Rate>) -> Result<(), SettingsError> {
        rate.map(Rate::check).transpose()?;
        self.change(|gate, now| gate.capacity.set_rate(rate, now));
        Ok(())
    }

    /// Changes [how many calls may wait](Builder::max_waiting). Those waiting keep their places.
    pub fn set_max_waiting(&self, calls: usize) {
        self.change(|gate, _| gate.max_waiting = calls);
    }

    /// `siblings` is the parent of a guard whose settings name none.
    fn new(name: Arc<str>, settings: Settings, siblings: Option<&SharedBudget>) -> Self {
        let share = settings.values.share;
        let parent = settings.parent.as_ref().or(siblings).cloned();
        let is_guest = settings.parent.is_none() && share == 0;
        let member = |own: &Weak<Shared>| {
            Some(share::Member::new(parent?, share, is_guest, Arc::new(Nudge(own.clone())).into()))
        };
        let built_at = now();
        Self(Arc::new_cyclic(|own| Shared {
            name,
            built_at,
            gate: Mutex::new(Gate::new(&settings.values, member(own), built_at)),
            fleet: settings.fleet.as_ref().map(|enlist| enlist()),
            settings,
            #[cfg(feature = "metrics")]
            meters: std::sync::OnceLock::new(),
            #[cfg(feature = "aws")]
            account: std::sync::OnceLock::new(),
        }))
    }

    /// Whether this is the guard of `account`'s target. The first to ask gets it.
    #[cfg(feature = "aws")]
    pub(crate) fn belongs_to(&self, account: &str) -> bool {
        **self.0.account.get_or_init(|| account.into()) == *account
    }

    #[cfg(feature = "lambda")]
    pub(crate) fn crowd(&self) -> Option<u32> {
        self.at_gate(Gate::crowd)
    }

    #[cfg(any(feature = "sqs", feature = "kinesis", feature = "dynamodb"))]
    pub(crate) fn start_at_least(&self, slots: u32) {
        self.change(|gate, _| gate.capacity.limiter.start_at_least(slots));
    }

    /// The error that a call would get from the breaker now.
    #[cfg(feature = "dynamodb")]
    pub(crate) fn refusal(&self) -> Option<Error> {
        let BreakerState::Open(wait) = self.stats().breaker else { return None };
        self.emit(Event::GaveUp(ErrorKind::BreakerOpen));
        Some(Error::new(self.shared_name(), gate::breaker_open(wait), 0, false))
    }

    /// Closes the guard's own breaker and keeps it so, or lets it work again.
    #[cfg(feature = "dynamodb")]
    pub(crate) fn suspend_breaker(&self, yes: bool) {
        self.change(|gate, _| gate.capacity.enable_breaker(self.0.settings.values.breaker && !yes));
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    fn shared_name(&self) -> Arc<str> {
        self.0.name.clone()
    }

    fn is_only_handle(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    fn change(&self, change: impl FnOnce(&mut Gate, Instant)) {
        self.at_gate(|gate, now| {
            change(gate, now);
            gate.dispatch(now);
        });
    }

    fn at_gate<R>(&self, decide: impl FnOnce(&mut Gate, Instant) -> R) -> R {
        let now = now();
        self.with_gate(|gate| decide(gate, now))
    }

    /// Makes a decision that wakes nobody and is no event.
    #[inline]
    fn quietly<R>(&self, decide: impl FnOnce(&mut Gate) -> R) -> R {
        if cfg!(feature = "metrics") {
            self.with_gate(decide)
        } else {
            decide(&mut lock(&self.0.gate))
        }
    }

    /// Decides under the lock. Tasks are woken and events emitted after it is released.
    fn with_gate<R>(&self, decide: impl FnOnce(&mut Gate) -> R) -> R {
        let mut gate = lock(&self.0.gate);
        let result = decide(&mut gate);
        if cfg!(feature = "metrics") || gate.capacity.has_news() || gate.timer.is_pending() {
            self.announce(gate);
        }
        result
    }

    fn announce(&self, mut gate: MutexGuard<'_, Gate>) {
        let wakers = mem::take(&mut gate.capacity.wakers);
        let events = mem::take(&mut gate.capacity.events);
        #[cfg(feature = "metrics")]
        let (after, before) = {
            let stats = gate.snapshot(now());
            (stats, mem::replace(&mut gate.published, stats))
        };
        let timer = gate.timer.take_start();
        drop(gate);
        wakers.into_iter().for_each(Waker::wake);
        if let Some(timer) = timer {
            self.start_timer(timer);
        }
        #[cfg(feature = "metrics")]
        self.0
            .meters
            .get_or_init(|| meters::Meters::register(&self.0.name))
            .publish(&before, &self.with_fleet(after));
        events.into_iter().for_each(|event| self.emit(event));
    }

    fn start_timer(&self, timer: gate::timer::Start) {
        let shared = Arc::downgrade(&self.0);
        let serial = timer.serial;
        let task = timer.spawn(move |has_rung| {
            let Some(shared) = shared.upgrade() else { return };
            Guard(shared).at_gate(|gate, now| match gate.timer.on_ended(serial, has_rung) {
                true if has_rung => gate.dispatch(now),
                // Its runtime is gone. A waiter on another brings that one.
                true => gate.wake_all(),
                false => {}
            });
        });
        lock(&self.0.gate).timer.on_started(serial, task);
    }

    fn emit(&self, event: Event) {
        #[cfg(feature = "handler")]
        if let Event::GaveUp(kind) = event
            && !matches!(kind, ErrorKind::Failed | ErrorKind::Permanent)
        {
            trouble::Trouble::note((kind == ErrorKind::BreakerOpen).then_some(self));
        }
        if let (Event::BreakerOpened(_) | Event::ProbeFailed(_), Some(fleet)) =
            (event, &self.0.fleet)
        {
            fleet.clone().on_opened(self, matches!(event, Event::ProbeFailed(_)));
        }
        event.log(self.name());
        // A hook that panicked again while its task unwinds would abort the process.
        if let Some(hook) = self.0.settings.hook.as_ref().filter(|_| !std::thread::panicking()) {
            hook(self.name(), event);
        }
    }
}

/// Tells a guard that its parent may have a slot for it.
struct Nudge(Weak<Shared>);

impl Wake for Nudge {
    fn wake(self: Arc<Self>) {
        if let Some(shared) = self.0.upgrade() {
            Guard(shared).at_gate(Gate::dispatch);
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// The crate's clock. It is tokio's, so tests can pause it.
#[inline]
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Sets apart the clones that are restored from one snapshot: they share their generators of random
/// numbers, but not the time.
pub(crate) fn entropy() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos().into()
}

/// Locks a mutex whose holders leave it consistent even if they panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    impl Guard {
        /// Leaves the guard's clocks as a freeze of this length would.
        pub(crate) fn freeze(&self, length: Duration) {
            self.with_gate(|gate| gate.capacity.thaw.freeze(length));
        }
    }

    const HOUR: Duration = Duration::from_secs(3600);

    async fn call(guard: &Guard, result: Result<(), ()>) -> Result<(), ErrorKind> {
        guard.call(|| async { result }).await.map_err(|error| error.kind())
    }

    #[tokio::test(start_paused = true)]
    async fn an_open_breaker_counts_the_time_that_a_freeze_hid() {
        let builder = Guard::builder("t").max_attempts(1).breaker_faults(1);
        let guard = builder.breaker_cool_down(HOUR).build().unwrap();
        guard.freeze(2 * HOUR);
        assert_eq!(call(&guard, Err(())).await, Err(ErrorKind::Fault));
        assert_eq!(
            call(&guard, Ok(())).await,
            Err(ErrorKind::BreakerOpen),
            "that freeze came first"
        );
        guard.freeze(HOUR / 4);
        assert_eq!(call(&guard, Ok(())).await, Err(ErrorKind::BreakerOpen));
        guard.freeze(HOUR);
        assert_eq!(call(&guard, Ok(())).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_quota_refills_during_a_freeze_up_to_its_burst() {
        let guard = Guard::builder("t").rate(Rate::new(2, HOUR)).max_waiting(0).build().unwrap();
        for _ in 0..2 {
            guard.freeze(5 * HOUR);
            for expected in [Ok(()), Ok(()), Err(ErrorKind::Full)] {
                assert_eq!(call(&guard, Ok(())).await, expected);
            }
        }
    }
}
