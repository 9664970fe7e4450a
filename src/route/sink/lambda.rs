//! A second function as a side line.

use aws_sdk_lambda::Client;

use crate::aws::own::timed;
use crate::{Invoker, Parcel, Request, Sink, SinkError};

/// A side line that invokes a function asynchronously, with the envelope as its event.
///
/// Lambda confirms an event once it is queued. Give the function an on-failure destination, or an
/// event that it keeps failing on is dropped.
#[derive(Clone, Debug)]
pub struct LambdaSink(Invoker);

impl LambdaSink {
    /// A sink for `function`, which is a name or an ARN, with or without a qualifier.
    pub fn new(client: &Client, function: impl AsRef<str>) -> Self {
        Self(Invoker::new(client, function).asynchronous())
    }
}

impl Sink for LambdaSink {
    fn max_size(&self) -> usize {
        self.0.max_payload()
    }

    async fn send(&self, parcel: Parcel<'_>) -> Result<(), SinkError> {
        let request = Request::new(parcel.body.to_owned());
        let options = timed(parcel.deadline);
        self.0.invoke(Request { options, ..request }.repeatable(true)).await?;
        Ok(())
    }
}
