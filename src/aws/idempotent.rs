//! Which requests give the same result when they are sent twice.

use std::collections::HashMap;
use std::time::Duration;

use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::body::SdkBody;
use serde::de::IgnoredAny;

use super::operation::Operation;
use super::target::Lane;

/// Members that the SDK fills with a token, which it keeps across the attempts of one call.
const TOKENS: &[&str] = &["ClientRequestToken", "ClientToken", "clientToken", "IdempotencyToken"];

/// The shortest-lived token, a FIFO deduplication id, is honoured for five minutes.
const TOKEN_LIFE: Duration = Duration::from_secs(4 * 60);

/// Members that make the second of two like DynamoDB writes answer differently from the first.
const SEES_OLD_ITEM: &[&str] = &["ConditionExpression", "Expected", "ReturnValues"];

/// Whether a request is idempotent. Its body is read only if the question comes up.
#[derive(Debug)]
pub(super) enum Idempotency {
    Known(bool),
    /// It is, for as long as its token is honoured.
    Token,
    /// It is if this body has a token.
    IfToken(SdkBody),
    /// It is unless this body depends on the item as it was.
    IfUnconditional(SdkBody),
}

impl Idempotency {
    pub fn of(operation: Operation<'_>, lane: Lane, request: &HttpRequest) -> Self {
        match (lane, operation.has_token()) {
            // A durable execution's name does not expire while it runs.
            (Lane::Invoke | Lane::AsyncInvoke, is_named) => return Self::Known(is_named),
            (Lane::Read, _) => return Self::Known(true),
            (Lane::Write, true) => return Self::Token,
            (Lane::Write, false) => {}
        }
        let headers = request.headers();
        // Only in the RPC protocols is a body sure to be the API's members and not a user's payload.
        let members = || headers.get("x-amz-target").and_then(|_| request.body().try_clone());
        let unconditional =
            || !headers.contains_key("if-match") && !headers.contains_key("if-none-match");
        match (operation.service, operation.name) {
            ("DynamoDB", "PutItem" | "DeleteItem") => {
                members().map_or(Self::Known(false), Self::IfUnconditional)
            }
            ("DynamoDB", "BatchWriteItem")
            | ("SQS", "DeleteMessage" | "DeleteMessageBatch")
            | ("SQS", "ChangeMessageVisibility" | "ChangeMessageVisibilityBatch") => {
                Self::Known(true)
            }
            ("S3", "PutObject" | "UploadPart" | "DeleteObject" | "DeleteObjects") => {
                Self::Known(unconditional() && !headers.contains_key("x-amz-write-offset-bytes"))
            }
            _ => members().map_or(Self::Known(false), Self::IfToken),
        }
    }

    /// For how long after it was sent the request can be sent again, if at all.
    pub fn resend_window(&self) -> Option<Duration> {
        match self {
            Self::Known(yes) => yes.then_some(Duration::MAX),
            Self::Token => Some(TOKEN_LIFE),
            Self::IfToken(body) => has_any(TOKENS, body)?.then_some(TOKEN_LIFE),
            Self::IfUnconditional(body) => {
                (!has_any(SEES_OLD_ITEM, body)?).then_some(Duration::MAX)
            }
        }
    }
}

fn has_any(names: &[&str], body: &SdkBody) -> Option<bool> {
    let members: HashMap<&str, IgnoredAny> = serde_json::from_slice(body.bytes()?).ok()?;
    Some(names.iter().any(|name| members.contains_key(name)))
}
