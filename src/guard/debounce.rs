//! Turns a run of throttles, or of shed calls, into one event.

use std::time::Instant;

use crate::policy::EVIDENCE_TTL;

#[derive(Debug, Default)]
pub(super) struct Debounce {
    latest: Option<Instant>,
}

impl Debounce {
    /// Records an occurrence, and says whether it is the first after a quiet time.
    pub fn begins(&mut self, now: Instant) -> bool {
        self.latest.replace(now).is_none_or(|latest| now - latest >= EVIDENCE_TTL)
    }
}
