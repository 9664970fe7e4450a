//! The error of a fleet's table.

use crate::AwsError;

/// A fleet's table could not be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// A request failed.
    #[error("the breaker's table could not be used: {0}")]
    Aws(#[source] AwsError),
    /// The item is not in a format that this release knows, and is left as it is.
    #[error("the breaker's item is in a format that this release does not know")]
    Format,
    /// Another process changed the item first.
    #[error("another process changed the breaker's item first")]
    Conflict,
}
