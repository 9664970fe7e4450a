//! Tells a batch or a router what becomes of the guarded calls in a [scope](super::Scope).

use std::iter::successors;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use crate::error::Blame;
use crate::sync::{Mutex, lock};

/// Hears when each call starts, is admitted, backs off and ends.
#[derive(Debug)]
pub(crate) struct Observer {
    /// The observer of the enclosing scope, which is told everything that this one is.
    outer: Option<Arc<Self>>,
    seen: Mutex<Seen>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct Seen {
    /// Calls that have started and have not ended. One that is dropped never ends.
    unfinished: u32,
    /// Whether a call has failed for a reason other than its input.
    has_other_blame: bool,
    admitted_at: Option<Instant>,
    /// Whether a call has backed off after an attempt that ran, or may have.
    may_have_run: bool,
}

impl Observer {
    pub(super) fn new(outer: Option<Arc<Self>>) -> Self {
        Self { outer, seen: Mutex::default(), changed: Notify::new() }
    }

    /// Whether a failure of the observed work can be put down to its input: no call was cut short,
    /// and none failed for another reason.
    pub fn may_blame_input(&self) -> bool {
        let seen = lock(&self.seen);
        seen.unfinished == 0 && !seen.has_other_blame
    }

    /// When the latest attempt was admitted. `None` while its call waits for one.
    pub fn admitted_at(&self) -> Option<Instant> {
        lock(&self.seen).admitted_at
    }

    /// Whether a call that is waiting has already made an attempt that ran, or may have.
    pub fn may_have_run(&self) -> bool {
        lock(&self.seen).may_have_run
    }

    /// Waits until an attempt has been admitted, and returns when it was.
    pub async fn admitted(&self) -> Instant {
        self.wait_for(|seen| seen.admitted_at).await
    }

    /// Waits until the call is waiting for an attempt.
    pub async fn waiting(&self) {
        self.wait_for(|seen| seen.admitted_at.is_none().then_some(())).await;
    }

    #[inline(never)]
    pub(super) fn on_start(&self) {
        self.update(|seen| seen.unfinished = seen.unfinished.saturating_add(1));
    }

    #[inline(never)]
    pub(super) fn on_admitted(&self, now: Instant) {
        self.update(|seen| seen.admitted_at = Some(now));
    }

    #[inline(never)]
    pub(super) fn on_backoff(&self, may_have_run: bool) {
        self.update(|seen| {
            seen.admitted_at = None;
            seen.may_have_run |= may_have_run;
        });
    }

    /// `failure` is `None` for a success.
    #[inline(never)]
    pub(super) fn on_end(&self, failure: Option<Blame>) {
        self.update(|seen| {
            seen.unfinished = seen.unfinished.saturating_sub(1);
            seen.has_other_blame |= failure.is_some_and(|blame| blame != Blame::Input);
        });
    }

    fn update(&self, change: impl Fn(&mut Seen)) {
        for observer in successors(Some(self), |observer| observer.outer.as_deref()) {
            change(&mut lock(&observer.seen));
            observer.changed.notify_waiters();
        }
    }

    async fn wait_for<T>(&self, read: impl Fn(&Seen) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = read(&lock(&self.seen)) {
                return value;
            }
            changed.await;
        }
    }
}
