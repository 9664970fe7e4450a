//! Reads an account. Nothing here changes it.

pub(super) mod inspector;

// The reads of a diagnosis, and of an audit.
mod functions;
mod limits;
mod metrics;
mod throttling;
mod wiring;

// What all reads share.
mod clients;
mod inspection;
mod paging;
mod response;
