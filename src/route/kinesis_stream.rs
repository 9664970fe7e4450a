//! A Kinesis stream and its client, which a sink writes to and a redrive reads.

use aws_sdk_kinesis::Client;

use crate::aws::arn::Arn;
use crate::aws::client::{GuardedClient, guarded_client};

/// A stream, named in whichever way the user named it.
#[derive(Debug)]
pub(crate) struct KinesisStream {
    pub client: GuardedClient<Client>,
    pub name_or_arn: String,
}

impl KinesisStream {
    pub fn new(client: &Client, stream: &str) -> Self {
        Self { client: guarded_client!("Kinesis", client), name_or_arn: stream.into() }
    }

    /// The `StreamName` of a request.
    pub fn name(&self) -> Option<String> {
        Arn::parse(&self.name_or_arn).is_none().then(|| self.name_or_arn.clone())
    }

    /// The `StreamARN` of a request.
    pub fn arn(&self) -> Option<String> {
        Arn::parse(&self.name_or_arn).map(|_| self.name_or_arn.clone())
    }
}
