//! Makes the SDK's attempt timeout start at admission.
//!
//! The SDK starts an attempt's timer before the attempt reaches the gate, so time in the queue
//! would count against it. The SDK is therefore given [`UNTIL_SET`] as the timeout, which
//! [`Sleeper`] answers with a timer that has no time yet. The SDK runs `read_before_attempt` in the
//! same poll, and that hook [takes](AttemptTimeout::take) the handle with which the gate sets the time.

use std::cell::Cell;
use std::time::{Duration, Instant};

use aws_smithy_async::rt::sleep::{AsyncSleep, SharedAsyncSleep, Sleep, TokioSleep};
use tokio::sync::oneshot;

use crate::policy::FOREVER;

pub(super) const UNTIL_SET: Duration = Duration::new(FOREVER.as_secs(), 1);

thread_local! {
    static NEWEST: Cell<Option<AttemptTimeout>> = const { Cell::new(None) };
}

/// The timeout of one attempt. If it is dropped unset, the attempt has none.
#[derive(Debug)]
pub(super) struct AttemptTimeout(oneshot::Sender<Instant>);

impl AttemptTimeout {
    pub fn take() -> Option<Self> {
        NEWEST.take()
    }

    pub fn set(self, at: Instant) {
        // The timer is gone only if its attempt is.
        let _ = self.0.send(at);
    }
}

/// A client's own way to sleep, with attempt timeouts added.
#[derive(Debug)]
pub struct Sleeper(SharedAsyncSleep);

impl Sleeper {
    /// Wraps the client's sleep, or tokio's if it names none.
    pub fn wrapping(sleep: Option<SharedAsyncSleep>) -> Self {
        Self(sleep.unwrap_or_else(|| SharedAsyncSleep::new(TokioSleep::new())))
    }
}

impl AsyncSleep for Sleeper {
    fn sleep(&self, duration: Duration) -> Sleep {
        if duration != UNTIL_SET {
            return self.0.sleep(duration);
        }
        let (set, time) = oneshot::channel();
        NEWEST.set(Some(AttemptTimeout(set)));
        Sleep::new(async move {
            match time.await {
                Ok(at) => tokio::time::sleep_until(at.into()).await,
                Err(_unset) => std::future::pending().await,
            }
        })
    }
}
