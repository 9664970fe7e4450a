//! Backoff, concurrency budgets, a circuit breaker and a side line, for services that call AWS
//! Lambda and for the handlers behind it.
//!
//! | To guard | Use |
//! | --- | --- |
//! | Any AWS SDK client | [`attach!`] |
//! | Any async operation | [`Guard`] |
//! | Invokes of one function | [`Invoker`] |
//! | A function and its side line | [`Router`] |
//! | Batches inside a function | [`handler::Batch`] |
//! | Several targets, or many processes, together | [`SharedBudget`], [`FleetBreaker`] |
//!
//! The [`manual`] has a page for each, and [`sim`] runs them all with no account.
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "diagnose")]
pub mod diagnose;
mod guard;
#[cfg(feature = "handler")]
pub mod handler;
#[cfg(any(doc, doctest))]
pub mod manual;
mod policy;
#[cfg(test)]
mod promises;
#[cfg(feature = "lambda")]
mod route;
#[cfg(feature = "sim")]
pub mod sim;
#[cfg(feature = "tower")]
pub mod tower;

#[cfg(feature = "aws")]
pub use aws::options::CallOptions;
#[cfg(feature = "lambda")]
pub use aws::{
    error::{AwsError, FunctionError},
    invoker::Invoker,
    message::{JsonError, Reply, Request},
    stream::Finished,
};
#[cfg(feature = "dynamodb")]
pub use aws::{
    fleet::{
        FleetBreaker,
        item::{FleetError, FleetState},
    },
    table::{Table, Undone},
};
pub use guard::{
    BreakerState, Builder, Call, Error, ErrorKind, Event, Guard, Guards, Limit, Priority, Rate,
    Scope, Settings, SettingsError, SharedBudget, Stats, Throttle, Verdict,
};
#[cfg(any(feature = "sqs", feature = "kinesis"))]
pub use route::redrive::{
    Redrive, RedriveBuilder,
    summary::{Fate, RedriveError, Summary},
};
#[cfg(feature = "s3")]
pub use route::s3::S3Store;
#[cfg(feature = "sqs")]
pub use route::sink::sqs::SqsSink;
#[cfg(feature = "lambda")]
pub use route::{
    envelope::{Envelope, EnvelopeError, S3Pointer},
    outcome::{Receipt, Routed, Unsent},
    reader::{ReadError, Reader},
    router::{Router, RouterBuilder},
    rule::Rule,
    side_line::SideLine,
    sink::{Parcel, Sink, SinkError, lambda::LambdaSink},
};
#[cfg(feature = "kinesis")]
pub use route::{redrive::checkpoint::Checkpoint, sink::kinesis::KinesisSink};

#[cfg(feature = "aws")]
#[doc(hidden)]
pub use aws::attach as __attach;
