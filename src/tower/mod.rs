//! A guard as a tower layer, and verdicts on HTTP.
//!
//! The [manual](crate::manual::tower) shows it in axum, tonic and hyper.

pub mod http;
mod layer;
mod protocol;

pub use layer::{GuardLayer, GuardService, ResponseFuture};
pub use protocol::Protocol;
