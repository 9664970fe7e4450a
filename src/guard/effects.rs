//! What a decision under the gate's lock leaves to be done once the lock is released.

use std::task::Waker;
use std::time::Instant;

use super::Event;
use super::shared_breaker::Opening;
use crate::policy::MEMORY;

#[derive(Debug, Default)]
pub(super) struct Effects {
    pub events: Vec<Event>,
    /// Waiting calls, and other guards of the same parent.
    pub wakers: Vec<Waker>,
    /// News for the shared breaker. It always comes with an event.
    pub breaker_opening: Option<Opening>,
}

impl Effects {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.wakers.is_empty()
    }
}

/// Picks the first of a run of like occurrences, so that only that one is an event.
#[derive(Debug, Default)]
pub(super) struct Episode {
    latest: Option<Instant>,
}

impl Episode {
    pub fn begins(&mut self, now: Instant) -> bool {
        self.latest.replace(now).is_none_or(|latest| now - latest >= MEMORY)
    }
}
