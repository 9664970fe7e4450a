//! State that many processes share, on a DynamoDB table.

pub(crate) mod breaker;
pub(crate) mod error;
mod store;
