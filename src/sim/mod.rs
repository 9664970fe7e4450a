//! Models of AWS services, for testing settings and handlers with no account.
//!
//! The real SDK clients talk to the models in process. Under tokio's paused clock an hour of load
//! takes seconds, and runs the same way each time. The [manual](crate::manual::sim) says what is
//! modelled.
//!
//! ```
//! use std::time::Duration;
//! use sideline::{Invoker, sim};
//!
//! sim::run(async {
//!     let aws = sim::Aws::new();
//!     let function = aws.function("orders");
//!     function.reserve(10).handler(|_| sim::Execution::returns("{}").after(Duration::from_secs(5)));
//!
//!     let orders = Invoker::new(&aws_sdk_lambda::Client::new(&aws.config()), "orders");
//!     let results = futures_util::future::join_all((0..100).map(|_| orders.invoke("{}"))).await;
//!     assert!(results.iter().all(Result::is_ok));
//!     assert_eq!(function.stats().peak_concurrency, 10);
//! });
//! ```

// The account, and how requests reach it.
mod account;
mod runtime;
mod transport;

// The model of each service.
#[cfg(feature = "diagnose")]
mod cloudwatch;
mod dynamodb;
mod kinesis;
mod lambda;
mod mapping;
mod s3;
mod sqs;

// Parts that the models share.
mod address;
mod clock;
mod faults;
mod protocol;
mod registry;
mod token_bucket;

// Loads to run on the models.
#[cfg(feature = "diagnose")]
mod incident;
mod trace;

pub use account::Aws;
pub use dynamodb::Table;
pub use faults::{Fault, Faults};
#[cfg(feature = "diagnose")]
pub use incident::generate::{Culprit, Incident};
pub use kinesis::Stream;
pub use lambda::execution::Execution;
pub use lambda::function::Function;
pub use lambda::metrics::FunctionStats;
pub use mapping::Mapping;
pub use runtime::run;
pub use s3::Bucket;
pub use sqs::Queue;
pub use trace::error::TraceError;
pub use trace::read::Trace;
pub use trace::replay::Replay;
