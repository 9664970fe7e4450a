//! The crate's clock.

use std::time::{Instant, SystemTime};

/// The present moment. It is tokio's, so tests can pause it.
#[inline]
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// A number to mix into a seed. Processes that are restored from one snapshot share their
/// generators of random numbers, but not the time.
pub(crate) fn entropy() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos().into()
}
