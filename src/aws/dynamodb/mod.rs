//! DynamoDB.

pub(super) mod classify;
pub(crate) mod request;
#[cfg(feature = "dynamodb")]
pub(crate) mod table;
