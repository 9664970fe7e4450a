//! The pure analysis: from metrics and settings to verdicts.

// Throttling: when, which limit, which function, why, and what to change.
mod cause;
mod episode_metrics;
pub(super) mod episodes;
mod explain;
mod remedy;
mod suspects;
mod wall;

// The audit.
pub(super) mod wiring;
pub(super) mod wiring_rules;
