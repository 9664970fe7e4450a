//! The envelopes that a redrive has met, so that it sends a repeat only once.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use tokio::sync::OnceCell;

use crate::Fate;
use crate::sync::{Mutex, lock};

/// Only the latest so many ids are remembered.
const MAX_IDS: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
const MAX_ID_LENGTH: usize = 256;

/// The fate of an envelope, shared with its repeats. `None` if the run stopped first.
type SharedFate = Arc<OnceCell<Option<Fate>>>;

pub(super) struct DedupCache(Mutex<LruCache<String, SharedFate>>);

impl DedupCache {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_IDS)))
    }

    pub fn fate(&self, id: &str) -> SharedFate {
        if id.len() > MAX_ID_LENGTH {
            return SharedFate::default();
        }
        lock(&self.0).get_or_insert_ref(id, SharedFate::default).clone()
    }

    /// Lets a new run try again what an earlier one did not get done.
    pub fn keep_only_done(&self) {
        lock(&self.0).retain(|_, fate| fate.get() == Some(&Some(Fate::Done)));
    }
}
