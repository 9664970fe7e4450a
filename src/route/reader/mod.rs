//! Reads whatever arrives on a side line, and gives it as envelopes.

#[cfg(any(feature = "sqs", feature = "kinesis", feature = "handler"))]
mod dead_letter;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod failure;
#[cfg(feature = "kinesis")]
mod kinesis;

use std::fmt;

use bytes::Bytes;
#[cfg(any(feature = "sqs", feature = "kinesis", feature = "handler"))]
pub(crate) use dead_letter::dead_letter;
use failure::{Failure, Range};
use serde_json::Value;

use super::envelope::Content;
use crate::{AwsError, Envelope, EnvelopeError, Error};

/// Reads whatever arrives on a side line, and fetches what it only points to.
///
/// It knows our [`Envelope`], Lambda's failure records, and S3's notice of one. The
/// [manual](crate::manual::batches#the-side-line-consumer) says what it needs for each.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), sideline::ReadError> {
/// let message = r#"{"requestContext": {"condition": "RetriesExhausted"}, "requestPayload": [1, 2]}"#;
/// let envelopes = sideline::Reader::new().read(message).await?;
/// assert_eq!(envelopes[0].reason(), "retries_exhausted");
/// assert_eq!(envelopes[0].payload(), Some(&b"[1, 2]"[..]));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Reader {
    #[cfg(feature = "s3")]
    stores: Vec<crate::S3Store>,
    #[cfg(feature = "kinesis")]
    kinesis: Option<aws_sdk_kinesis::Client>,
    #[cfg(feature = "dynamodb")]
    dynamodb_streams: Option<aws_sdk_dynamodbstreams::Client>,
}

impl Reader {
    /// A reader that can fetch nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a place in S3 that messages may point to: a side line's overflow, or an on-failure
    /// destination, whose prefix is `aws/lambda/`.
    #[cfg(feature = "s3")]
    pub fn store(mut self, store: crate::S3Store) -> Self {
        self.stores.push(store);
        self
    }

    /// Fetches Kinesis records with `client`. It needs `kinesis:GetShardIterator` and `kinesis:GetRecords`.
    #[cfg(feature = "kinesis")]
    pub fn kinesis(mut self, client: &aws_sdk_kinesis::Client) -> Self {
        self.kinesis = Some(crate::attach!(aws_sdk_kinesis, client));
        self
    }

    /// Fetches a table's stream records with `client`. It needs `dynamodb:GetShardIterator` and
    /// `dynamodb:GetRecords`.
    #[cfg(feature = "dynamodb")]
    pub fn dynamodb_streams(mut self, client: &aws_sdk_dynamodbstreams::Client) -> Self {
        self.dynamodb_streams = Some(crate::attach!(aws_sdk_dynamodbstreams, client));
        self
    }

    /// The envelopes in one message, each with its payload.
    ///
    /// # Errors
    ///
    /// If the message is none that it knows, or what it points to cannot be fetched or has expired.
    pub async fn read(&self, message: impl AsRef<[u8]>) -> Result<Vec<Envelope>, ReadError> {
        let mut envelopes = self.open(message.as_ref()).await?;
        for envelope in &mut envelopes {
            envelope.content = Content::Inline(self.payload(envelope).await?);
        }
        Ok(envelopes)
    }

    /// As [`read`](Self::read), but leaves an envelope's payload in S3.
    pub(crate) async fn open(&self, message: &[u8]) -> Result<Vec<Envelope>, ReadError> {
        match Envelope::decode(message) {
            Err(EnvelopeError::NotAnEnvelope) => {}
            decoded => return decoded.map(|envelope| vec![envelope]).map_err(ReadError::Envelope),
        }
        let object;
        let failure = match Failure::parse(message) {
            Some(failure) => failure,
            None => {
                object = self.object_named_in(message).await?;
                Failure::parse(&object).ok_or(ReadError::Unknown)?
            }
        };
        failure.check()?;
        let Some(range) = failure.range() else { return failure.envelopes() };
        let records = self.records(range).await?;
        let envelopes = failure.envelopes_of(&records);
        match range.ends_in(&records) {
            (true, true) => Ok(envelopes),
            (true, false) => Err(ReadError::Incomplete),
            (false, _) => Err(ReadError::Expired(envelopes)),
        }
    }

    pub(crate) async fn payload(&self, envelope: &Envelope) -> Result<Bytes, ReadError> {
        match &envelope.content {
            Content::Inline(payload) => Ok(payload.clone()),
            #[cfg(feature = "s3")]
            Content::S3(pointer) => {
                let store =
                    self.stores.iter().find(|store| store.holds(&pointer.bucket, &pointer.key));
                Ok(store.ok_or(ReadError::Needs("store"))?.payload(envelope).await?)
            }
            #[cfg(not(feature = "s3"))]
            Content::S3(_) => Err(ReadError::Needs("store")),
        }
    }

    /// The object that `message` is S3's notice of, if that is in one of the stores.
    async fn object_named_in(&self, message: &[u8]) -> Result<Bytes, ReadError> {
        let notice: Value = serde_json::from_slice(message).unwrap_or_default();
        let s3 = &notice["Records"][0]["s3"];
        let key = s3["object"]["key"].as_str().unwrap_or_default().replace('+', " ");
        #[cfg(feature = "s3")]
        {
            let key = percent_encoding::percent_decode_str(&key).decode_utf8_lossy();
            let bucket = s3["bucket"]["name"].as_str().unwrap_or_default();
            if let Some(store) = self.stores.iter().find(|store| store.holds(bucket, &key)) {
                return Ok(store.get(&key, 0..=super::envelope::MAX_ENCODED).await?);
            }
        }
        // Lambda puts its failure records there.
        Err(if key.starts_with("aws/lambda/") {
            ReadError::Needs("store")
        } else {
            ReadError::Unknown
        })
    }

    /// What the stream still has of `range`, as the records of a Lambda event.
    async fn records(&self, range: &Range) -> Result<Vec<Value>, ReadError> {
        if range.stream_arn.contains(":kinesis:") {
            #[cfg(feature = "kinesis")]
            if let Some(client) = &self.kinesis {
                return Ok(kinesis::records(client, range).await?);
            }
            return Err(ReadError::Needs("kinesis"));
        }
        #[cfg(feature = "dynamodb")]
        if let Some(client) = &self.dynamodb_streams {
            return Ok(dynamodb::records(client, range).await?);
        }
        Err(ReadError::Needs("dynamodb_streams"))
    }
}

/// A side-line message could not be read. No part of it is quoted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ReadError {
    /// It is neither an envelope nor a failure record.
    Unknown,
    /// It is an envelope that cannot be decoded.
    Envelope(EnvelopeError),
    /// It is a failure record with over 10,000 records, or with a name of over 1,000 bytes.
    TooLarge,
    /// It points to something that the [`Reader`] method of this name has not allowed for.
    Needs(&'static str),
    /// The stream has dropped the first of its records, or all. These are the ones that are left.
    Expired(Vec<Envelope>),
    /// The stream gave the first of its records, but not the last. Another try may get them all.
    Incomplete,
    /// What it points to could not be fetched.
    Fetch(Box<Error<AwsError>>),
}

impl From<Error<AwsError>> for ReadError {
    fn from(error: Error<AwsError>) -> Self {
        Self::Fetch(Box::new(error))
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("the message is neither an envelope nor a failure record"),
            Self::Envelope(error) => error.fmt(f),
            Self::TooLarge => f.write_str(
                "the failure record has over 10,000 records, or a name of over 1,000 bytes",
            ),
            Self::Incomplete => {
                f.write_str("the stream did not give the whole of the failed batch")
            }
            Self::Needs(method) => {
                write!(f, "the message points to data that needs `Reader::{method}`")
            }
            Self::Expired(left) => {
                write!(
                    f,
                    "records of the failed batch have expired from the stream; {} are left",
                    left.len()
                )
            }
            Self::Fetch(error) => {
                write!(f, "what the message points to could not be fetched: {error}")?;
                error.last().iter().try_for_each(|last| write!(f, ": {last}"))
            }
        }
    }
}

impl std::error::Error for ReadError {}
