//! Follows calls on the main line, so that the learned rules have something to go on.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::Instant;

use futures_util::future::{Either, select};
use tokio::time::{sleep, sleep_until};

use crate::clock::now;
use crate::guard::observer::Observer;
use crate::policy::after;
use crate::policy::anomaly::{Anomalies, AnomalyFlags, CallResult, KeyId, SLOW_FLOOR};
use crate::sync::{Mutex, lock};

#[derive(Debug, Default)]
pub(crate) struct AnomalyTracker {
    anomalies: Mutex<Anomalies>,
    hasher: RandomState,
}

/// When the function begins on a payload. Time in a queue before that does not make it slow.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    At(Instant),
    OnAdmission(&'a Observer),
}

impl AnomalyTracker {
    pub fn assess(
        &self,
        key: Option<&str>,
        size: usize,
        saturation_threshold: Option<u32>,
    ) -> AnomalyFlags {
        let id = key.map(|key| self.hasher.hash_one(key));
        lock(&self.anomalies).assess(id, size, saturation_threshold, now())
    }

    /// Runs `call`, and credits what happens to `key`. `went_well` gives `None` for a result that
    /// says nothing about the payload.
    pub async fn follow<T>(
        &self,
        key: &str,
        size: usize,
        start: Start<'_>,
        call: impl Future<Output = T>,
        went_well: impl FnOnce(&T) -> Option<bool>,
    ) -> T {
        let id = self.hasher.hash_one(key);
        let _in_flight = InFlight::begin(self, id);
        let (result, slow) = match select(pin!(call), pin!(self.until_slow(start))).await {
            Either::Left((result, _)) => (result, false),
            Either::Right(((), call)) => {
                lock(&self.anomalies).on_slow(id, now());
                (call.await, true)
            }
        };
        if let Some(ok) = went_well(&result) {
            let took = start.if_known().map(|at| now() - at).unwrap_or_default();
            lock(&self.anomalies).on_result(id, CallResult { size, took, ok, slow }, now());
        }
        result
    }

    /// Ends once an attempt has run for longer than is usual.
    async fn until_slow(&self, start: Start<'_>) {
        loop {
            let started = start.known().await;
            let slow_after = lock(&self.anomalies).slow_after();
            match slow_after.map(|time| after(started, time)) {
                Some(slow_at) if slow_at <= now() => return,
                Some(slow_at) => sleep_until(slow_at.into()).await,
                // Too few calls have ended to say what is usual.
                None => sleep(SLOW_FLOOR).await,
            }
        }
    }
}

impl Start<'_> {
    fn if_known(self) -> Option<Instant> {
        match self {
            Self::At(at) => Some(at),
            Self::OnAdmission(observer) => observer.admitted_at(),
        }
    }

    async fn known(self) -> Instant {
        match self {
            Self::At(at) => at,
            Self::OnAdmission(observer) => observer.admitted().await,
        }
    }
}

/// Counts a call against its key until the call ends or is dropped.
struct InFlight<'a> {
    tracker: &'a AnomalyTracker,
    id: KeyId,
}

impl<'a> InFlight<'a> {
    fn begin(tracker: &'a AnomalyTracker, id: KeyId) -> Self {
        lock(&tracker.anomalies).on_send(id, now());
        Self { tracker, id }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        lock(&self.tracker.anomalies).on_end(self.id);
    }
}
