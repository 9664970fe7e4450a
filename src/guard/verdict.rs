//! What a failed attempt means.

use std::time::Duration;

use super::ErrorKind;

/// Which of a target's limits refused an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Throttle {
    /// Too many calls at once. If that keeps happening, the guard lowers its concurrency limit.
    Concurrency,
    /// Too many calls at once to all the targets that share a quota. The guard's
    /// [parent](crate::SharedBudget) lowers its limit, or else the guard its own.
    Account,
    /// Too many calls a second. If that keeps happening, the guard paces its calls.
    Rate,
    /// Too many calls for this one key. The call backs off alone.
    Key,
}

/// What a failed attempt means: whether it is sent again, and what the guard learns from it.
///
/// A [classifier](crate::Call::classify) returns one for each error.
///
/// | Verdict | Sent again | Teaches |
/// | --- | --- | --- |
/// | [`throttled`](Self::throttled) | While the deadline or patience lasts | Concurrency or rate |
/// | [`not_run`](Self::not_run) | With backoff, from the retry budget | The breaker |
/// | [`may_have_run`](Self::may_have_run) | The same, if the call is repeatable | The breaker |
/// | [`lost_connection`](Self::lost_connection) | The same | The breaker, after 256 in a row |
/// | [`failed`](Self::failed) | Only with [`retry_failed`](crate::Builder::retry_failed) | The breaker, after 100 in a row |
/// | [`permanent`](Self::permanent) | No | Only that the target is up |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    pub(crate) class: Class,
    pub(crate) retry_after: Option<Duration>,
    /// The attempt teaches the guard nothing, and its retry costs no budget.
    pub(crate) quiet: bool,
    pub(crate) lost_connection: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Throttled(Throttle),
    NotRun,
    MayHaveRun,
    Failed,
    Permanent,
}

impl Class {
    pub fn may_have_run(self) -> bool {
        matches!(self, Self::MayHaveRun | Self::Failed)
    }

    /// The kind of a call that ends on such an attempt.
    pub fn kind(self) -> ErrorKind {
        match self {
            Self::Failed => ErrorKind::Failed,
            Self::Permanent => ErrorKind::Permanent,
            Self::Throttled(_) | Self::NotRun | Self::MayHaveRun => ErrorKind::Fault,
        }
    }
}

impl Verdict {
    pub(crate) const fn new(class: Class) -> Self {
        Self { class, retry_after: None, quiet: false, lost_connection: false }
    }

    #[cfg(feature = "aws")]
    pub(crate) const fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// The target turned the attempt away because it is at a limit.
    pub const fn throttled(by: Throttle) -> Self {
        Self::new(Class::Throttled(by))
    }

    /// A fault that surely came before the work, such as a refused connection.
    pub const fn not_run() -> Self {
        Self::new(Class::NotRun)
    }

    /// A fault that leaves the outcome unknown, such as a timeout or a 500.
    pub const fn may_have_run() -> Self {
        Self::new(Class::MayHaveRun)
    }

    /// The connection broke before an answer came. It is [`may_have_run`](Self::may_have_run), but
    /// the breaker allows for a pool of stale connections.
    pub const fn lost_connection() -> Self {
        Self { lost_connection: true, ..Self::may_have_run() }
    }

    /// The work ran and failed on this input.
    pub const fn failed() -> Self {
        Self::new(Class::Failed)
    }

    /// The request was rejected and always will be: it is invalid, forbidden or misdirected.
    pub const fn permanent() -> Self {
        Self::new(Class::Permanent)
    }

    /// Adds the server's hint. This call waits at least so long before its next attempt.
    pub const fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }
}
