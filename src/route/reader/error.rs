//! The error of a reader.

use std::fmt;

use crate::{AwsError, Envelope, EnvelopeError, Error};

/// A side-line message could not be read. No part of it is quoted.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// It is neither an envelope nor a failure record.
    #[error("the message is neither an envelope nor a failure record")]
    Unknown,
    /// It is an envelope that cannot be decoded.
    #[error("{0}")]
    Envelope(#[source] EnvelopeError),
    /// It is a failure record with over 10,000 records, or with a name of over 1,000 bytes.
    #[error("the failure record has over 10,000 records, or a name of over 1,000 bytes")]
    TooLarge,
    /// It points to something that the [`Reader`](crate::Reader) method of this name has not allowed for.
    #[error("the message points to data that needs `Reader::{0}`")]
    Needs(&'static str),
    /// The stream has dropped the first of its records, or all. These are the ones that are left.
    #[error("records of the failed batch have expired from the stream; {} are left", .0.len())]
    Expired(Vec<Envelope>),
    /// The stream gave the first of its records, but not the last. Another try may get them all.
    #[error("the stream did not give the whole of the failed batch")]
    Incomplete,
    /// What it points to could not be fetched.
    #[error(fmt = describe_fetch)]
    Fetch(#[source] Box<Error<AwsError>>),
}

impl From<Error<AwsError>> for ReadError {
    fn from(error: Error<AwsError>) -> Self {
        Self::Fetch(Box::new(error))
    }
}

fn describe_fetch(error: &Error<AwsError>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "what the message points to could not be fetched: {error}")?;
    match error.last() {
        Some(last) => write!(f, ": {last}"),
        None => Ok(()),
    }
}
