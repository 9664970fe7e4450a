//! Runs the user's code on one record, so that an error, a panic or a hang fails only that.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use lambda_runtime::Error as BoxError;
use tokio::time::timeout;

use super::config::Config;
use crate::policy::FOREVER;

/// Why one record was not handled.
pub(in crate::handler) struct RecordError {
    pub(super) reason: &'static str,
    pub(super) error: BoxError,
}

impl RecordError {
    pub(super) fn new(reason: &'static str, error: impl Into<BoxError>) -> Self {
        Self { reason, error: error.into() }
    }

    pub fn failed(error: BoxError) -> Self {
        Self::new("function_error", error)
    }

    pub fn unreadable(error: impl Into<BoxError>) -> Self {
        Self::new("unreadable", error)
    }
}

impl Config {
    pub async fn isolate<Fut>(&self, work: impl FnOnce() -> Fut) -> Result<(), RecordError>
    where
        Fut: Future<Output = Result<(), RecordError>>,
    {
        let work = AssertUnwindSafe(async { work().await }).catch_unwind();
        match timeout(self.record_timeout.unwrap_or(FOREVER), work).await {
            Ok(Ok(result)) => result,
            Ok(Err(_panic)) => Err(RecordError::new("panic", "the handler panicked")),
            Err(_elapsed) => Err(RecordError::new("timeout", "the record's time ran out")),
        }
    }

    /// Logs a failure. The error itself goes only to the user's hook, since it may quote the payload.
    pub fn report(&self, id: &str, failure: &RecordError) {
        tracing::warn!(record = id, reason = failure.reason, "a record was not handled");
        if let Some(hook) = &self.on_error {
            hook(id, &failure.error);
        }
    }
}
