//! One guard's view of its fleet's breaker, and the exchanges with the table that keep it fresh.
//!
//! Calls set off the exchanges. Each is a short task, so that no call has to wait for it, and it holds
//! no state: one that is frozen or lost is simply followed by the next.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;
use tokio::time::timeout;

use super::item::{FleetError, FleetState, Item, Store};
use crate::guard::fleet::{Asking, Fleet};
use crate::guard::{lock, now};
use crate::{BreakerState, Guard};

/// The least time between two reads, other than those that a transition needs.
const REFRESH: Duration = Duration::from_secs(3);

/// How long a prober has the probe to itself. A process whose own breaker is open waits twice as
/// long, so that one with a broken network leaves the probing to the others.
const LEASE: Duration = Duration::from_secs(2);

/// The longest that a call waits for the table, and that an exchange may take.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_EXCHANGE: Duration = Duration::from_secs(2);

/// News that could not be written within this time is dropped.
const NEWS_LIFE: Duration = Duration::from_secs(10);

/// An open breaker that nobody has probed for this long is no reason to turn away a whole burst.
const LULL: Duration = Duration::from_secs(60);

/// A process opens the fleet's breaker no more often than this, in case the fault is its own.
const CRY_WOLF: Duration = Duration::from_secs(300);

/// A moment by both clocks. A freeze can hide time from one, and the other can jump, so the time
/// since is whichever is more. That only ever brings a read or a probe forward.
#[derive(Clone, Copy, Debug)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn since(self, earlier: Self) -> Duration {
        (self.0 - earlier.0).max(self.1.duration_since(earlier.1).unwrap_or_default())
    }
}

#[derive(Debug)]
pub(super) struct Link {
    store: Arc<Store>,
    view: Mutex<View>,
}

#[derive(Debug, Default)]
struct View {
    /// What the last exchange found, and when that version was first seen. `None` if it failed.
    item: Option<(Item, Moment)>,
    asked: Option<Moment>,
    /// Closes when the last exchange ends, and says whether calls should wait for that.
    exchange: Option<watch::Receiver<bool>>,
    /// A state to publish.
    news: Option<(FleetState, Moment)>,
    /// Whether the guard's own breaker has opened since the fleet's was last seen open.
    is_untold: bool,
    opened_fleet: Option<Moment>,
    may_probe: bool,
    /// Whether the last exchange found the breaker left open through a lull.
    is_old_news: bool,
    is_failing: bool,
}

impl View {
    fn state(&self) -> FleetState {
        self.item.map_or(FleetState::Closed, |(item, _)| item.state)
    }

    fn is_shut(&self) -> bool {
        let state = self.state();
        state == FleetState::ForcedOpen || (state == FleetState::Open && !self.is_old_news)
    }

    /// When `item` was first seen, if it is what the last exchange found.
    fn first_seen(&self, item: Item) -> Option<Moment> {
        self.item.filter(|(seen, _)| *seen == item).map(|(_, first)| first)
    }
}

/// What an exchange found.
#[derive(Clone, Copy)]
struct Found {
    item: Item,
    has_won_probe: bool,
    is_old_news: bool,
}

impl Link {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, view: Mutex::default() }
    }

    fn moment(&self) -> Moment {
        Moment(now(), self.store.wall())
    }

    fn begin(self: &Arc<Self>, view: &mut View, guard: &Guard, is_awaited: bool) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (ending, exchange) = watch::channel(is_awaited && !view.is_failing);
        let asked = self.moment();
        view.asked = Some(asked);
        view.exchange = Some(exchange);
        let link = self.clone();
        let guard = guard.clone();
        runtime.spawn(async move {
            let result = timeout(LONGEST_EXCHANGE, link.exchange(&guard)).await;
            link.conclude(
                &guard,
                asked,
                result
                    .map_err(|_| "the table is slow".into())
                    .and_then(|r| r.map_err(|e| e.to_string())),
            );
            drop(ending);
        });
    }

    /// Reads the item, and makes the transition that is due.
    async fn exchange(&self, guard: &Guard) -> Result<Found, FleetError> {
        let item = self.store.read(guard.name()).await?;
        let own = guard.own_stats().breaker;
        let at = self.moment();
        let (news, watched) = {
            let view = lock(&self.view);
            let watched = view.first_seen(item).map(|first| at.since(first));
            // A good probe counts for as long as its lease is the latest, even across a freeze.
            let holds = |state, made| {
                at.since(made) < NEWS_LIFE || (state == FleetState::Closed && watched.is_some())
            };
            (
                view.news.filter(|(state, made)| holds(*state, *made)).map(|(state, _)| state),
                watched,
            )
        };
        // However wrong the writer's clock, a lease ends once it has been watched for its length.
        let age = item.age(at.1).max(watched.unwrap_or_default());
        let is_old_news = item.state == FleetState::Open && age >= LULL;
        let found = Found { item, has_won_probe: false, is_old_news };
        let (next, is_claim) = match (item.state, news, own) {
            (FleetState::Closed, Some(FleetState::Open), own) if own != BreakerState::Closed => {
                (FleetState::Open, false)
            }
            (FleetState::Open, Some(FleetState::Closed), _) => (FleetState::Closed, false),
            (FleetState::Open, _, BreakerState::Closed) if age >= LEASE => (FleetState::Open, true),
            (FleetState::Open, _, BreakerState::HalfOpen) if age >= 2 * LEASE => {
                (FleetState::Open, true)
            }
            _ => {
                lock(&self.view).news.take_if(|(state, _)| Some(*state) == news);
                return Ok(found);
            }
        };
        match self.store.replace(guard.name(), item, next).await {
            Ok(written) => {
                let mut view = lock(&self.view);
                view.news = None;
                view.opened_fleet =
                    (item.state == FleetState::Closed).then_some(at).or(view.opened_fleet);
                Ok(Found { item: written, has_won_probe: is_claim, ..found })
            }
            Err(FleetError::Conflict) => Ok(found),
            Err(error) => Err(error),
        }
    }

    fn conclude(&self, guard: &Guard, asked: Moment, result: Result<Found, String>) {
        let mut view = lock(&self.view);
        let at = self.moment();
        if view.asked.is_some_and(|latest| latest.0 > asked.0) {
            return;
        }
        // The process was frozen, which says nothing of the table.
        if result.is_err() && at.since(asked) > 2 * LONGEST_EXCHANGE {
            view.asked = None;
            return;
        }
        let before = view.state();
        let was_failing = std::mem::replace(&mut view.is_failing, result.is_err());
        let found = result.as_ref().ok();
        view.item = found.map(|found| (found.item, view.first_seen(found.item).unwrap_or(at)));
        view.may_probe = found.is_some_and(|found| found.has_won_probe);
        view.is_old_news = found.is_some_and(|found| found.is_old_news);
        let state = view.state();
        view.is_untold &= state == FleetState::Closed;
        drop(view);
        if let (Err(error), false) = (result, was_failing) {
            tracing::warn!(
                guard = guard.name(),
                error,
                "the fleet's breaker is out of reach, so this process uses its own"
            );
        }
        if state != before {
            tracing::warn!(guard = guard.name(), %state, "the fleet's breaker changed");
            guard.suspend_breaker(state == FleetState::ForcedClosed);
        }
    }
}

impl Fleet for Link {
    fn refresh(self: Arc<Self>, guard: &Guard) -> Option<Asking> {
        let view = &mut *lock(&self.view);
        let age = view.asked.map_or(Duration::MAX, |asked| self.moment().since(asked));
        if age >= REFRESH {
            // A busy process goes on with what it knew a moment ago, unless that would refuse the call.
            self.begin(view, guard, view.is_shut() || age >= 2 * REFRESH);
        }
        let mut exchange = view
            .exchange
            .clone()
            .filter(|exchange| *exchange.borrow() && exchange.has_changed().is_ok())?;
        let wait = LONGEST_WAIT.checked_sub(now() - view.asked?.0)?;
        Some(Box::pin(async move { drop(timeout(wait, exchange.changed()).await) }))
    }

    fn admit(&self) -> Result<bool, Duration> {
        let mut view = lock(&self.view);
        let is_probe = view.state() == FleetState::Open && std::mem::take(&mut view.may_probe);
        if is_probe || !view.is_shut() { Ok(is_probe) } else { Err(REFRESH) }
    }

    fn shut_for(&self) -> Option<Duration> {
        let view = lock(&self.view);
        let is_shut = view.is_shut() && !view.may_probe;
        REFRESH
            .checked_sub(self.moment().since(view.asked?))
            .filter(|left| is_shut && !left.is_zero())
    }

    fn on_opened(self: Arc<Self>, guard: &Guard, again: bool) {
        let view = &mut *lock(&self.view);
        let at = self.moment();
        view.is_untold = (view.is_untold || !again) && view.state() == FleetState::Closed;
        if view.is_untold && view.opened_fleet.is_none_or(|last| at.since(last) >= CRY_WOLF) {
            view.news = Some((FleetState::Open, at));
            // A second try goes with the next read.
            if !again {
                self.begin(view, guard, false);
            }
        }
    }

    fn on_recovered(self: Arc<Self>, guard: &Guard) {
        let view = &mut *lock(&self.view);
        view.news = Some((FleetState::Closed, self.moment()));
        self.begin(view, guard, true);
    }
}
