//! A message that Lambda or SQS has moved to a dead-letter queue as it was.

use bytes::Bytes;
use serde_json::Value;

use crate::Envelope;
use crate::route::envelope::{Cause, EnvelopeBuilder};
use crate::route::event_record::{Kind, sent_at};

/// The envelope of a bare message, given as a record of an SQS event, and whether the message shows
/// how it was first delivered.
pub(crate) fn dead_letter(message: &Value, body: Bytes) -> (Envelope, bool) {
    let own = |name: &str| message["messageAttributes"][name]["stringValue"].as_str();
    let attributes = &message["attributes"];
    let id = message["messageId"].as_str().map(Into::into);
    let time = sent_at(message);
    // Lambda adds these to an asynchronous event. SQS adds the queue that it came from.
    let error =
        own("RequestID").and(own("ErrorMessage")).map(|text| Cause::new(own("ErrorCode"), text));
    let record = attributes["DeadLetterQueueSourceArn"].as_str().map(|source| {
        let mut metadata = Kind::Sqs.metadata(message);
        metadata["eventSourceARN"] = source.into();
        metadata
    });
    let is_known = error.is_some() || record.is_some();
    let builder = EnvelopeBuilder {
        id,
        reason: "dead_letter".into(),
        time,
        may_have_run: true,
        error,
        record,
        ..EnvelopeBuilder::default()
    };
    (builder.build_received(body), is_known)
}
