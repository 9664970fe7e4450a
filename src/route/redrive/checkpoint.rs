//! What has been done of a stream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::route::sequence_number::Sequence;
use crate::sync::{Mutex, lock};

const FORMAT: u32 = 1;

/// How far a [redrive](crate::Redrive) has read each shard of a stream, and which records it has
/// left behind. Clones share it.
///
/// It is always current, so it can be stored with serde at any time, even during a run. Use it for
/// one run at a time.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint(Arc<Mutex<BTreeMap<String, ShardProgress>>>);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// By `stream/shard`.
    shards: BTreeMap<String, ShardProgress>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ShardProgress {
    /// The last record that has been read.
    pub read: Option<Sequence>,
    /// Those up to it that are not done.
    pub left: BTreeSet<Sequence>,
}

impl ShardProgress {
    /// Whether a record is still to be done. If so, it counts as left until it is removed.
    pub fn claim(&mut self, record: &Sequence) -> bool {
        if self.read.as_ref().is_none_or(|read| read < record) {
            self.read = Some(record.clone());
            self.left.insert(record.clone());
        }
        self.left.contains(record)
    }
}

impl Checkpoint {
    /// A checkpoint from which a redrive starts at the oldest record.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forgets the shards that are gone, and returns how many records had been left in them.
    pub(super) fn forget(&self, is_gone: impl Fn(&str) -> bool) -> usize {
        lock(&self.0)
            .extract_if(.., |shard, _| is_gone(shard))
            .map(|(_, progress)| progress.left.len())
            .sum()
    }

    pub(super) fn with_shard<R>(
        &self,
        shard: &str,
        act: impl FnOnce(&mut ShardProgress) -> R,
    ) -> R {
        act(lock(&self.0).entry(shard.into()).or_default())
    }
}

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let shards = lock(&self.0).clone();
        Stored { format: FORMAT, shards }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Checkpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Stored::deserialize(deserializer)? {
            Stored { format: FORMAT, shards } => Ok(Self(Arc::new(Mutex::new(shards)))),
            Stored { format, .. } => Err(serde::de::Error::custom(format_args!(
                "the checkpoint is of format {format}; this release reads {FORMAT}"
            ))),
        }
    }
}
