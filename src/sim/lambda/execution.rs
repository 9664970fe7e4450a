//! The outcome that a simulated handler returns.

use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

/// What a simulated function does with one payload.
#[derive(Clone, Debug)]
#[must_use]
pub struct Execution {
    pub(super) reply: Bytes,
    pub(super) failed: bool,
    pub(super) duration: Duration,
}

impl Execution {
    /// Returns `reply` at once.
    pub fn returns(reply: impl Into<Bytes>) -> Self {
        Self { reply: reply.into(), failed: false, duration: Duration::ZERO }
    }

    /// Fails at once with this `errorType` and `errorMessage`.
    pub fn fails(error_type: &str, message: &str) -> Self {
        let reply = json!({ "errorType": error_type, "errorMessage": message }).to_string();
        Self { failed: true, ..Self::returns(reply) }
    }

    /// Holds its slot for `duration` first, even if the caller leaves.
    pub fn after(mut self, duration: Duration) -> Self {
        self.duration = duration;
        self
    }
}
