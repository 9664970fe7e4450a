//! What a guard knows of its target: whether an attempt may go now, and what each result teaches.
//!
//! A new limit is a policy that is a field in `state`, is asked in `acquire`, and is told of each
//! result in `learn`, or of each throttle in `throttle`. Every attempt goes through these.

mod acquire;
mod learn;
mod permit;
mod state;
mod throttle;

pub(super) use permit::{Feedback, History, Outcome, Permit};
pub(super) use state::Capacity;
pub(super) use throttle::PAUSE;
