//! Whether a call goes again after a failed attempt, and how soon.

mod after_error;
mod after_throttle;
mod state;

pub(super) use state::{Retry, RetryState};
