//! What the layer needs to know of a protocol.

use crate::Verdict;

/// What a [`GuardLayer`](super::GuardLayer) needs to know about requests and their results.
pub trait Protocol<Request, Response, E>: Clone {
    /// A copy of `request` for another attempt. Without one, it is sent once.
    fn copy(&self, request: &Request) -> Option<Request>;

    /// Whether `request` can be sent again if it may have run. The guard's
    /// [setting](crate::Builder::repeatable), if it has one, comes first.
    fn is_repeatable(&self, request: &Request) -> bool;

    /// The verdict on an attempt, or `None` if it succeeded.
    fn verdict(&self, result: Result<&Response, &E>) -> Option<Verdict>;
}
