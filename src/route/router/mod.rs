//! The main line and its side line.

mod builder;
mod outcome;
mod send;

pub use builder::RouterBuilder;
pub use outcome::{Receipt, Routed, Unsent};
pub use send::Router;
