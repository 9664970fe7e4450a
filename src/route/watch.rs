//! Follows calls on the main line, so that the learned rules have something to go on.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Mutex;
use std::time::Instant;

use tokio::time::timeout_at;

use crate::guard::{lock, now};
use crate::policy::after;
use crate::policy::anomaly::{Anomalies, Finished, KeyId, SLOW_FLOOR, Signs};

#[derive(Debug, Default)]
pub(crate) struct Watch {
    anomalies: Mutex<Anomalies>,
    hasher: RandomState,
}

impl Watch {
    pub fn assess(&self, key: Option<&str>, size: usize, crowd: Option<u32>) -> Signs {
        let id = key.map(|key| self.hasher.hash_one(key));
        lock(&self.anomalies).assess(id, size, crowd, now())
    }

    /// Runs `call`, and credits what happens to `key`. `admitted_at` says since when the function has
    /// had it, and `went_well` gives `None` for a result that says nothing about the payload.
    pub async fn follow<T>(
        &self,
        key: &str,
        size: usize,
        call: impl Future<Output = T>,
        admitted_at: impl Fn() -> Option<Instant>,
        went_well: impl FnOnce(&T) -> Option<bool>,
    ) -> T {
        let id = self.hasher.hash_one(key);
        let _under_way = UnderWay::begin(self, id);

        // Only time in the function counts, and not time in the queue.
        let mut call = pin!(call);
        let mut slow = false;
        let result = loop {
            if slow {
                break call.await;
            }
            let slow_after = lock(&self.anomalies).slow_after();
            let slow_at = admitted_at().zip(slow_after).map(|(at, time)| after(at, time));
            slow = slow_at.is_some_and(|at| at <= now());
            if slow {
                lock(&self.anomalies).on_slow(id, now());
                continue;
            }
            let look_again = slow_at.unwrap_or(after(now(), slow_after.unwrap_or(SLOW_FLOOR)));
            if let Ok(result) = timeout_at(look_again.into(), &mut call).await {
                break result;
            }
        };
        if let Some(ok) = went_well(&result) {
            let took = admitted_at().map(|at| now() - at).unwrap_or_default();
            lock(&self.anomalies).on_result(id, Finished { size, took, ok, slow }, now());
        }
        result
    }
}

/// Counts a call against its key until the call ends or is dropped.
struct UnderWay<'a>(&'a Watch, KeyId);

impl<'a> UnderWay<'a> {
    fn begin(watch: &'a Watch, id: KeyId) -> Self {
        lock(&watch.anomalies).on_send(id, now());
        Self(watch, id)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        lock(&self.0.anomalies).on_end(self.1);
    }
}
