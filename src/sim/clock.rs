//! The simulated account's wall clock.

use std::time::{Instant, SystemTime};

use aws_smithy_async::time::TimeSource;

use crate::clock::now;

/// A wall clock that follows tokio's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    start_time: SystemTime,
    start_instant: Instant,
}

impl Clock {
    pub fn starting_at(start_time: SystemTime) -> Self {
        Self { start_time, start_instant: now() }
    }

    pub fn time_at(&self, instant: Instant) -> SystemTime {
        self.start_time + (instant - self.start_instant)
    }
}

impl TimeSource for Clock {
    fn now(&self) -> SystemTime {
        self.time_at(now())
    }
}
