//! One guard's view of its fleet's breaker, and the syncs with the table that keep it fresh.
//!
//! Calls set off the syncs. Each is a short task, so that no call has to wait for it, and it holds
//! no state: one that is frozen or lost is simply followed by the next.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;
use tokio::time::timeout;

use super::item::{FleetState, Item};
use crate::BreakerState;
use crate::clock::now;
use crate::fleet::error::FleetError;
use crate::fleet::store::Store;
use crate::guard::shared_breaker::{LocalBreaker, Opening, Refresh, SharedBreaker, SharedState};
use crate::sync::{Mutex, lock};

/// The least time between two reads, other than those that a transition needs.
const REFRESH: Duration = Duration::from_secs(3);

/// How long a prober has the probe to itself. A process whose own breaker is open waits twice as
/// long, so that one with a broken network leaves the probing to the others.
const LEASE: Duration = Duration::from_secs(2);

/// The longest that a call waits for the table, and that a sync may take.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_SYNC: Duration = Duration::from_secs(2);

/// An update that could not be written within this time is dropped.
const UPDATE_LIFE: Duration = Duration::from_secs(10);

/// An open breaker that nobody has probed for this long is no reason to turn away a whole burst.
const STALE_AFTER: Duration = Duration::from_secs(60);

/// A process opens the fleet's breaker no more often than this, in case the fault is its own.
const MIN_REOPEN_INTERVAL: Duration = Duration::from_secs(300);

/// A moment by both clocks. A freeze can hide time from one, and the other can jump, so the time
/// since is whichever is more. That only ever brings a read or a probe forward.
#[derive(Clone, Copy, Debug)]
struct Moment {
    monotonic: Instant,
    wall: SystemTime,
}

impl Moment {
    fn since(self, earlier: Self) -> Duration {
        let by_wall = self.wall.duration_since(earlier.wall).unwrap_or_default();
        by_wall.max(self.monotonic - earlier.monotonic)
    }
}

#[derive(Debug)]
pub(super) struct Connection {
    store: Arc<Store>,
    view: Mutex<View>,
}

#[derive(Debug, Default)]
struct View {
    /// What the last sync found, and when that version was first seen. `None` if it failed.
    item: Option<(Item, Moment)>,
    sync_started: Option<Moment>,
    /// Closes when the last sync ends, and says whether calls should wait for that.
    sync: Option<watch::Receiver<bool>>,
    /// A state to publish.
    update: Option<(FleetState, Moment)>,
    /// Whether the guard's own breaker has opened since the fleet's was last seen open.
    is_unpublished: bool,
    /// When this process last opened the fleet's breaker.
    opened_fleet: Option<Moment>,
    /// Whether this process has won the next probe, and has not sent it yet.
    may_probe: bool,
    /// Whether the last sync found the breaker open and not probed for long.
    is_stale: bool,
    is_failing: bool,
}

impl View {
    fn state(&self) -> FleetState {
        self.item.map_or(FleetState::Closed, |(item, _)| item.state)
    }

    fn refuses_calls(&self) -> bool {
        let state = self.state();
        state == FleetState::ForcedOpen || (state == FleetState::Open && !self.is_stale)
    }

    /// When `item` was first seen, if it is what the last sync found.
    fn first_seen(&self, item: Item) -> Option<Moment> {
        self.item.filter(|(seen, _)| *seen == item).map(|(_, first)| first)
    }
}

/// What a sync found.
#[derive(Clone, Copy)]
struct Synced {
    item: Item,
    has_won_probe: bool,
    is_stale: bool,
}

impl Connection {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, view: Mutex::default() }
    }

    fn moment(&self) -> Moment {
        Moment { monotonic: now(), wall: self.store.wall_clock() }
    }

    fn start_sync(
        self: &Arc<Self>,
        view: &mut View,
        local: Arc<dyn LocalBreaker>,
        is_awaited: bool,
    ) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (running, sync) = watch::channel(is_awaited && !view.is_failing);
        let started = self.moment();
        view.sync_started = Some(started);
        view.sync = Some(sync);
        let connection = self.clone();
        runtime.spawn(async move {
            let result = match timeout(LONGEST_SYNC, connection.sync(local.clone())).await {
                Ok(result) => result.map_err(|error| error.to_string()),
                Err(_elapsed) => Err("the table is slow".into()),
            };
            connection.finish_sync(local, started, result);
            drop(running);
        });
    }

    /// Reads the item, and makes the transition that is due.
    async fn sync(&self, local: Arc<dyn LocalBreaker>) -> Result<Synced, FleetError> {
        let item = Item::read(&self.store, local.name()).await?;
        let own = local.clone().state();
        let at = self.moment();
        let watched = lock(&self.view).first_seen(item).map(|first| at.since(first));
        // A good probe counts for as long as its lease is the latest, even across a freeze.
        let still_holds = |&(state, made): &(FleetState, Moment)| {
            at.since(made) < UPDATE_LIFE || (state == FleetState::Closed && watched.is_some())
        };
        let update = lock(&self.view).update.filter(still_holds).map(|(state, _)| state);
        // However wrong the writer's clock, a lease ends once it has been watched for its length.
        let age = item.age(at.wall).max(watched.unwrap_or_default());
        let is_stale = item.state == FleetState::Open && age >= STALE_AFTER;
        let synced = Synced { item, has_won_probe: false, is_stale };
        let (next, is_claim) = match (item.state, update, own) {
            (FleetState::Closed, Some(FleetState::Open), own) if own != BreakerState::Closed => {
                (FleetState::Open, false)
            }
            (FleetState::Open, Some(FleetState::Closed), _) => (FleetState::Closed, false),
            (FleetState::Open, _, BreakerState::Closed) if age >= LEASE => (FleetState::Open, true),
            (FleetState::Open, _, BreakerState::HalfOpen) if age >= 2 * LEASE => {
                (FleetState::Open, true)
            }
            _ => {
                lock(&self.view).update.take_if(|(state, _)| Some(*state) == update);
                return Ok(synced);
            }
        };
        match item.replace(&self.store, local.name(), next).await {
            Ok(written) => {
                let mut view = lock(&self.view);
                view.update = None;
                if item.state == FleetState::Closed {
                    view.opened_fleet = Some(at);
                }
                Ok(Synced { item: written, has_won_probe: is_claim, ..synced })
            }
            Err(FleetError::Conflict) => Ok(synced),
            Err(error) => Err(error),
        }
    }

    fn finish_sync(
        &self,
        local: Arc<dyn LocalBreaker>,
        sync_started: Moment,
        result: Result<Synced, String>,
    ) {
        let mut view = lock(&self.view);
        let at = self.moment();
        if view.sync_started.is_some_and(|latest| latest.monotonic > sync_started.monotonic) {
            return;
        }
        // The process was frozen, which says nothing of the table.
        if result.is_err() && at.since(sync_started) > 2 * LONGEST_SYNC {
            view.sync_started = None;
            return;
        }
        let before = view.state();
        let was_failing = std::mem::replace(&mut view.is_failing, result.is_err());
        let synced = result.as_ref().ok();
        view.item = synced.map(|synced| (synced.item, view.first_seen(synced.item).unwrap_or(at)));
        view.may_probe = synced.is_some_and(|synced| synced.has_won_probe);
        view.is_stale = synced.is_some_and(|synced| synced.is_stale);
        let state = view.state();
        view.is_unpublished &= state == FleetState::Closed;
        drop(view);
        if let Err(error) = result
            && !was_failing
        {
            tracing::warn!(
                guard = local.name(),
                error,
                "the fleet's breaker is out of reach, so this process uses its own"
            );
        }
        if state != before {
            tracing::warn!(guard = local.name(), %state, "the fleet's breaker changed");
            local.suspend(state == FleetState::ForcedClosed);
        }
    }
}

impl SharedBreaker for Connection {
    fn refresh(self: Arc<Self>, local: Arc<dyn LocalBreaker>) -> Option<Refresh> {
        let view = &mut *lock(&self.view);
        let age = view
            .sync_started
            .map_or(Duration::MAX, |sync_started| self.moment().since(sync_started));
        if age >= REFRESH {
            // A busy process goes on with what it knew a moment ago, unless that would refuse the call.
            self.start_sync(view, local, view.refuses_calls() || age >= 2 * REFRESH);
        }
        let mut sync =
            view.sync.clone().filter(|sync| *sync.borrow() && sync.has_changed().is_ok())?;
        let wait = LONGEST_WAIT.checked_sub(now() - view.sync_started?.monotonic)?;
        Some(Box::pin(async move { drop(timeout(wait, sync.changed()).await) }))
    }

    fn admit(&self) -> SharedState {
        let mut view = lock(&self.view);
        if view.state() == FleetState::Open && std::mem::take(&mut view.may_probe) {
            return SharedState::Probe;
        }
        if view.refuses_calls() { SharedState::Open(REFRESH) } else { SharedState::Closed }
    }

    fn open_for(&self) -> Option<Duration> {
        let view = lock(&self.view);
        let refuses_calls = view.refuses_calls() && !view.may_probe;
        REFRESH
            .checked_sub(self.moment().since(view.sync_started?))
            .filter(|left| refuses_calls && !left.is_zero())
    }

    fn on_opened(self: Arc<Self>, local: Arc<dyn LocalBreaker>, opening: Opening) {
        let is_first = opening == Opening::First;
        let view = &mut *lock(&self.view);
        let at = self.moment();
        view.is_unpublished =
            (view.is_unpublished || is_first) && view.state() == FleetState::Closed;
        if view.is_unpublished
            && view.opened_fleet.is_none_or(|last| at.since(last) >= MIN_REOPEN_INTERVAL)
        {
            view.update = Some((FleetState::Open, at));
            // A second try goes with the next read.
            if is_first {
                self.start_sync(view, local, false);
            }
        }
    }

    fn on_recovered(self: Arc<Self>, local: Arc<dyn LocalBreaker>) {
        let view = &mut *lock(&self.view);
        view.update = Some((FleetState::Closed, self.moment()));
        self.start_sync(view, local, true);
    }
}
