//! The guard alone. These need no feature.

mod breaker;
mod events;
mod limits;
mod retry;
mod settings;
