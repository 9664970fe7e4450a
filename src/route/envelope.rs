//! The message that carries a payload on the side line.

use std::borrow::Cow;
use std::fmt;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::aws::message::from_json;
use crate::aws::{hops, target};
use crate::{AwsError, Error, JsonError, Request, Scope};

/// The version of the format that is written.
const FORMAT: u32 = 1;

/// No channel carries a larger message: it is the most that a Kinesis stream can be set to take.
pub(super) const MAX_ENCODED: usize = 10 * 1024 * 1024;

/// Characters kept of a key and of an error's type and message, so that they cannot crowd out the payload.
const MAX_CHARS: usize = 1000;

/// A diverted payload, with where it was going and why it did not get there.
///
/// The [manual](crate::manual::envelope) has the format, for consumers in other languages.
///
/// ```
/// let body = r#"{"sideline":1,"id":"7","reason":"too_large","time":"2026-01-01T00:00:00Z",
///     "origin":{"function":"orders"},"attempts":0,"may_have_run":false,"hops":1,
///     "payload":{"text":"[1, 2]"}}"#;
/// let envelope = sideline::Envelope::decode(body)?;
/// assert_eq!(envelope.payload(), Some(&b"[1, 2]"[..]));
/// assert_eq!(envelope.reason(), "too_large");
/// # Ok::<(), sideline::EnvelopeError>(())
/// ```
#[derive(Clone)]
pub struct Envelope {
    head: Head,
    pub(crate) content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    sideline: u32,
    id: String,
    reason: String,
    #[serde(with = "humantime_serde")]
    time: SystemTime,
    origin: Origin,
    attempts: u32,
    may_have_run: bool,
    hops: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Cause>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Origin {
    function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    qualifier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cause {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    message: String,
}

#[derive(Clone)]
pub(crate) enum Content {
    Inline(Bytes),
    S3(S3Pointer),
}

/// An envelope in the making. An id and a time that are not given are made afresh.
#[derive(Clone, Default)]
pub(crate) struct Draft {
    pub id: Option<String>,
    pub time: Option<SystemTime>,
    pub reason: String,
    pub function: String,
    pub qualifier: Option<String>,
    pub key: Option<String>,
    pub record: Option<Value>,
    pub attempts: u32,
    pub may_have_run: bool,
    pub error: Option<Cause>,
}

impl Draft {
    /// The envelope of a payload that is being diverted now.
    pub fn around(self, request: &Request) -> Envelope {
        let mut envelope = self.seal(request.payload.clone());
        let trace = request.options.trace.clone().or(Scope::current().trace);
        envelope.head.trace =
            trace.as_deref().map(Into::into).or_else(|| std::env::var("_X_AMZN_TRACE_ID").ok());
        envelope.head.origin.tenant = request.tenant.as_deref().map(Into::into);
        envelope.head.hops = hops::next(request.options.hops);
        envelope
    }

    /// The envelope of a payload that AWS has put on a side line.
    pub fn seal(self, payload: Bytes) -> Envelope {
        let Self {
            id,
            time,
            reason,
            function,
            qualifier,
            key,
            record,
            attempts,
            may_have_run,
            error,
        } = self;
        let qualifier = qualifier.or(target::qualifier(&function).map(Into::into));
        let head = Head {
            sideline: FORMAT,
            id: id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            reason,
            time: time.unwrap_or_else(SystemTime::now).max(SystemTime::UNIX_EPOCH),
            origin: Origin {
                function,
                qualifier,
                tenant: None,
                key: key.as_deref().map(clip),
                record,
            },
            attempts,
            may_have_run,
            hops: 1,
            trace: None,
            error,
        };
        Envelope { head, content: Content::Inline(payload) }
    }
}

/// Where a payload that was too large for its channel is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct S3Pointer {
    /// The bucket's name.
    pub bucket: String,
    /// The key of an object that holds the payload's bytes and nothing else.
    pub key: String,
    /// The payload's size in bytes.
    pub size: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Carried<'a> {
    Text(Cow<'a, str>),
    Base64(String),
    S3(S3Pointer),
}

impl Envelope {
    /// Reads the body of a side-line message.
    ///
    /// # Errors
    ///
    /// If `body` is not an envelope, is damaged, or is of a later format than this release knows.
    pub fn decode(body: impl AsRef<[u8]>) -> Result<Self, EnvelopeError> {
        #[derive(Deserialize)]
        struct Version {
            sideline: Option<u32>,
        }
        #[derive(Deserialize)]
        struct Body {
            #[serde(flatten)]
            head: Head,
            payload: Carried<'static>,
        }

        let body = body.as_ref();
        if body.len() > MAX_ENCODED {
            return Err(EnvelopeError::TooLarge(body.len()));
        }
        let is_object = body.trim_ascii_start().starts_with(b"{");
        match from_json::<Version>(body) {
            Ok(Version { sideline: Some(FORMAT) }) if is_object => {}
            Ok(Version { sideline: Some(other) }) if is_object => {
                return Err(EnvelopeError::Format(other));
            }
            // A user's own `{"sideline":"left"}` is no envelope, but one that is cut short is.
            Err(error)
                if body
                    .strip_prefix(br#"{"sideline":"#)
                    .and_then(<[u8]>::first)
                    .is_some_and(u8::is_ascii_digit) =>
            {
                return Err(EnvelopeError::Damaged(error));
            }
            _ => return Err(EnvelopeError::NotAnEnvelope),
        }
        let Body { head, payload } = from_json(body).map_err(EnvelopeError::Damaged)?;
        let content = match payload {
            Carried::Text(text) => Content::Inline(text.into_owned().into()),
            Carried::Base64(text) => {
                Content::Inline(BASE64_STANDARD.decode(text).or(Err(EnvelopeError::Base64))?.into())
            }
            Carried::S3(pointer) => Content::S3(pointer),
        };
        Ok(Self { head, content })
    }

    /// The payload, byte for byte. `None` if it is [in S3](Self::s3).
    pub fn payload(&self) -> Option<&[u8]> {
        match &self.content {
            Content::Inline(payload) => Some(payload),
            Content::S3(_) => None,
        }
    }

    /// Where the payload is, if it was too large for its channel.
    pub fn s3(&self) -> Option<&S3Pointer> {
        match &self.content {
            Content::Inline(_) => None,
            Content::S3(pointer) => Some(pointer),
        }
    }

    /// Names this diversion. A message that is sent or delivered twice has the same id both times.
    pub fn id(&self) -> &str {
        &self.head.id
    }

    /// Why the payload was diverted, such as `too_large` or `function_error`.
    pub fn reason(&self) -> &str {
        &self.head.reason
    }

    /// When the payload was diverted.
    pub fn time(&self) -> SystemTime {
        self.head.time
    }

    /// The name or ARN of the function that the payload was meant for. A dead letter has none.
    pub fn function(&self) -> Option<&str> {
        Some(&*self.head.origin.function).filter(|name| !name.is_empty())
    }

    /// The version or alias that the payload was meant for.
    pub fn qualifier(&self) -> Option<&str> {
        self.head.origin.qualifier.as_deref()
    }

    /// The request's tenant.
    pub fn tenant(&self) -> Option<&str> {
        self.head.origin.tenant.as_deref()
    }

    /// The payload's [key](crate::RouterBuilder::key_by).
    pub fn key(&self) -> Option<&str> {
        self.head.origin.key.as_deref()
    }

    /// If the payload came in a batch, its record as Lambda delivered it, less the payload.
    pub fn record(&self) -> Option<&Value> {
        self.head.origin.record.as_ref()
    }

    /// The request's `X-Amzn-Trace-Id` header.
    pub fn trace(&self) -> Option<&str> {
        self.head.trace.as_deref()
    }

    /// How many attempts were made on the main line.
    pub fn attempts(&self) -> u32 {
        self.head.attempts
    }

    /// Whether the function ran on this payload, or may have.
    pub fn may_have_run(&self) -> bool {
        self.head.may_have_run
    }

    /// How many invokes and diversions in a row have led here, this one included.
    pub fn hops(&self) -> u32 {
        self.head.hops
    }

    /// The function's `errorType`, or the service's error code.
    pub fn error_type(&self) -> Option<&str> {
        self.head.error.as_ref()?.name.as_deref()
    }

    /// The function's `errorMessage`, or else why the call ended. It may quote the payload.
    pub fn error_message(&self) -> Option<&str> {
        Some(&self.head.error.as_ref()?.message)
    }

    /// A request that sends `payload` as this envelope's was sent: with its tenant, its trace header
    /// and its count of hops.
    pub fn to_request(&self, payload: impl Into<Bytes>) -> Request {
        let mut request = Request::new(payload);
        request.options.hops = self.hops();
        request.tenant = self.tenant().map(Into::into);
        request.options.trace = self.trace().map(Into::into);
        request
    }

    /// JSON that holds only characters that SQS allows.
    pub(super) fn encode(&self) -> String {
        #[derive(Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            head: &'a Head,
            payload: Carried<'a>,
        }

        let payload = match &self.content {
            Content::Inline(bytes) => match str::from_utf8(bytes) {
                Ok(text) if escapes(bytes) <= bytes.len() / 3 || bytes.len() <= READABLE => {
                    Carried::Text(text.into())
                }
                _ => Carried::Base64(BASE64_STANDARD.encode(bytes)),
            },
            Content::S3(pointer) => Carried::S3(pointer.clone()),
        };
        let json = serde_json::to_string(&Body { head: &self.head, payload })
            .expect("strings, numbers and a time since 1970 have a JSON form");
        // JSON escapes the other characters that SQS forbids.
        match json.contains(['\u{FFFE}', '\u{FFFF}']) {
            true => json.replace('\u{FFFE}', r"\ufffe").replace('\u{FFFF}', r"\uffff"),
            false => json,
        }
    }
}

/// Text of up to this many bytes stays readable even where base64 would be shorter.
const READABLE: usize = 64 * 1024;

/// Bytes that text gains inside a JSON string. Base64 always gains a third.
fn escapes(text: &[u8]) -> usize {
    let gain = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        ..b' ' => 5,
        _ => 0,
    };
    text.iter().map(gain).sum()
}

fn clip(text: &str) -> String {
    text.chars().take(MAX_CHARS).collect()
}

impl Cause {
    pub fn new(name: Option<&str>, message: &str) -> Self {
        Self { name: name.map(clip), message: clip(message) }
    }

    pub fn of(error: &Error<AwsError>) -> Self {
        let (name, message) = match error.last() {
            Some(AwsError::Function(own)) => (own.error_type(), own.error_message().map(Cow::from)),
            Some(last @ AwsError::Service { code, .. }) => {
                (code.as_deref(), Some(format!("{error}: {last}").into()))
            }
            _ => (None, None),
        };
        Self::new(name, &message.unwrap_or_else(|| error.to_string().into()))
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("id", &self.id())
            .field("reason", &self.reason())
            .field("function", &self.function())
            .finish_non_exhaustive()
    }
}

/// A message could not be read as an [`Envelope`]. No part of it is quoted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EnvelopeError {
    /// The message is not a JSON object with a `sideline` version.
    NotAnEnvelope,
    /// The envelope is of this format, which this release does not know.
    Format(u32),
    /// The envelope is cut short, or a field is missing or of the wrong type.
    Damaged(JsonError),
    /// The payload is marked as base64 and is not.
    Base64,
    /// The message has this many bytes, which is over 10 MiB.
    TooLarge(usize),
}

impl fmt::Display for EnvelopeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAnEnvelope => f.write_str("the message is not a side-line envelope"),
            Self::Format(n) => {
                write!(f, "the envelope is of format {n}; this release reads {FORMAT}")
            }
            Self::Damaged(error) => write!(f, "the envelope is damaged: {error}"),
            Self::Base64 => f.write_str("the envelope's payload is not valid base64"),
            Self::TooLarge(n) => write!(f, "{n} bytes exceed the envelope limit of {MAX_ENCODED}"),
        }
    }
}

impl std::error::Error for EnvelopeError {}
