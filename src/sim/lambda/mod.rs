//! The model of Lambda.

pub(super) mod capacity;
#[cfg(feature = "diagnose")]
pub(super) mod control_plane;
pub(super) mod execution;
pub(super) mod function;
pub(super) mod metrics;
pub(super) mod service;
