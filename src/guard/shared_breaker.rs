//! What passes between a guard and a breaker that it shares with other processes.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::BreakerState;

/// Ends when the shared state is fresh, or is no longer worth waiting for.
pub(crate) type Refresh = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

/// Makes one guard's connection to a shared breaker.
pub(crate) type Connect = Arc<dyn Fn() -> Arc<dyn SharedBreaker> + Send + Sync>;

/// Why a guard's own breaker refuses calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Opening {
    First,
    ProbeFailed,
}

pub(crate) enum SharedState {
    Closed,
    /// The attempt goes as the probe of all the processes.
    Probe,
    /// Come back after this long.
    Open(Duration),
}

pub(crate) trait SharedBreaker: Debug + Send + Sync {
    /// Brings the shared state up to date, if that is due. An attempt waits for what this returns.
    fn refresh(self: Arc<Self>, local: Arc<dyn LocalBreaker>) -> Option<Refresh>;

    /// Whether an attempt may go.
    fn admit(&self) -> SharedState;

    /// For how long it will surely refuse calls.
    fn open_for(&self) -> Option<Duration>;

    /// The guard's own breaker has opened.
    fn on_opened(self: Arc<Self>, local: Arc<dyn LocalBreaker>, opening: Opening);

    /// The probe found the target healthy.
    fn on_recovered(self: Arc<Self>, local: Arc<dyn LocalBreaker>);
}

/// A guard's own breaker.
pub(crate) trait LocalBreaker: Send + Sync {
    /// The guard's name.
    fn name(&self) -> &str;

    fn state(self: Arc<Self>) -> BreakerState;

    /// Closes it and keeps it so, or lets it work again.
    fn suspend(self: Arc<Self>, yes: bool);
}
