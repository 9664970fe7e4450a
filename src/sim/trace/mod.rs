//! Recorded loads: reading one from CSV, and replaying it.

pub(super) mod error;
mod locale;
pub(super) mod read;
pub(super) mod replay;
mod table;
