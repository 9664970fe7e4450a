//! What a batch handler is given.

use std::fmt;
use std::ops::Deref;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::JsonError;
use crate::aws::json::from_json;
use crate::handler::{DynamoDbRecord, KinesisEventRecord, SqsMessage};
use crate::route::event_record::Kind;

/// Seconds since 1970 do not reach this, so a larger time is in milliseconds.
const MILLISECONDS_FROM: f64 = 1e11;

/// The kinds of record that a batch can hold: [`SqsMessage`], [`KinesisEventRecord`] and
/// [`DynamoDbRecord`].
pub trait Source: DeserializeOwned + Send + sealed::Sealed + 'static {}

mod sealed {
    pub trait Sealed {
        /// The member by which such a record is known.
        const MEMBER: &str;
    }
}

macro_rules! sources {
    ($($record:ty => $member:literal),*) => {$(
        impl Source for $record {}
        impl sealed::Sealed for $record {
            const MEMBER: &str = $member;
        }
    )*};
}

sources!(SqsMessage => "messageId", KinesisEventRecord => "kinesis", DynamoDbRecord => "dynamodb");

/// One record of a batch. It derefs to the record as `aws_lambda_events` has it.
#[derive(Clone)]
pub struct Record<S> {
    source: S,
    payload: Bytes,
}

impl<S: Source> Record<S> {
    /// A message's body, a Kinesis record's data, or the JSON of a whole DynamoDB record.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Reads the payload as JSON.
    ///
    /// # Errors
    ///
    /// If it is not JSON, or not a `T`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        from_json(&self.payload)
    }

    /// Takes the record as `aws_lambda_events` has it.
    pub fn into_inner(self) -> S {
        self.source
    }

    pub(super) fn is_kind_of(record: &Value) -> bool {
        record.get(S::MEMBER).is_some()
    }

    pub(super) fn new(mut record: Value, payload: Bytes) -> Result<Self, JsonError> {
        add_missing_members(&mut record);
        let source = serde_json::from_value(record).map_err(|error| JsonError::new::<S>(&error))?;
        Ok(Self { source, payload })
    }
}

/// Makes up for what the event types require and real records sometimes lack.
fn add_missing_members(record: &mut Value) {
    fn fill(object: &mut Value, defaults: &[(&str, Value)]) {
        let Some(object) = object.as_object_mut() else { return };
        object.retain(|_, value| !value.is_null());
        for (name, default) in defaults {
            let value = object.entry(*name).or_insert_with(|| default.clone());
            // Only times have a default that is a float.
            if default.is_f64()
                && let Some(millis) = value.as_f64()
                && millis >= MILLISECONDS_FROM
            {
                *value = (millis / 1000.0).into();
            }
        }
    }
    match Kind::of(record) {
        Some(Kind::Kinesis) => {
            fill(&mut record["kinesis"], &[("approximateArrivalTimestamp", 0.0.into())])
        }
        Some(Kind::DynamoDb) => {
            fill(
                &mut record["dynamodb"],
                &[("ApproximateCreationDateTime", 0.0.into()), ("SizeBytes", 0.into())],
            );
        }
        _ => {}
    }
    fill(record, &["awsRegion", "eventID", "eventName"].map(|name| (name, "".into())));
}

impl<S> Deref for Record<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.source
    }
}

impl<S> fmt::Debug for Record<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").field("bytes", &self.payload.len()).finish_non_exhaustive()
    }
}
