//! Guards for AWS SDK clients.

mod active;
mod alarm;
pub mod attach;
#[cfg(any(feature = "sqs", feature = "kinesis", feature = "dynamodb"))]
pub(crate) mod batcher;
pub(crate) mod dynamodb_wire;
#[cfg(feature = "lambda")]
pub(crate) mod error;
mod explain;
#[cfg(feature = "dynamodb")]
pub(crate) mod fleet;
mod hold;
pub(crate) mod hops;
#[cfg(feature = "lambda")]
pub(crate) mod invoker;
#[cfg(any(feature = "sqs", feature = "kinesis", feature = "dynamodb"))]
pub(crate) mod judge;
#[cfg(feature = "lambda")]
pub(crate) mod message;
pub(crate) mod options;
#[cfg(feature = "lambda")]
pub(crate) mod own;
mod repeat;
mod steer;
#[cfg(feature = "lambda")]
pub(crate) mod stream;
#[cfg(feature = "dynamodb")]
pub(crate) mod table;
pub(crate) mod target;
mod wire;
