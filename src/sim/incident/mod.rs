//! Accounts in which something goes wrong. Only the load is made up: the Lambda model gives the metrics.

pub(super) mod generate;
mod load;
mod traffic;
