//! What a batch can do on the queue that it came from.

use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::policy::backoff::Backoff;

/// A batch that has run. Its slices have an element for each record.
pub(super) struct FinishedBatch<'a> {
    pub records: &'a [Value],
    pub groups: &'a [Option<String>],
    pub done: &'a [bool],
    /// Whether the messages that are done must be deleted.
    pub must_delete: bool,
    /// How long to hide the others.
    pub backoff: Option<Backoff>,
}

pub(super) trait SourceQueue: Send + Sync {
    /// Deletes and hides messages. If that fails, they only come back at their usual time.
    fn settle<'a>(&'a self, batch: FinishedBatch<'a>) -> BoxFuture<'a, ()>;
}
