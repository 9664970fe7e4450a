//! What AWS, or the function, said.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use bytes::Bytes;
use serde::Deserialize;

use super::explain::Explained;
use crate::{Error, ErrorKind};

/// Errors whose message quotes the payload.
const QUOTES_PAYLOAD: &[&str] =
    &["InvalidRequestContentException", "InvalidMessageContents", "SerializationException"];

/// The last error of an invoke or of a send to the side line. No payload is in its text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AwsError {
    /// The function ran and returned an error, crashed or timed out.
    Function(FunctionError),
    /// The service answered with an error.
    #[non_exhaustive]
    Service {
        /// The HTTP status.
        status: u16,
        /// The error's code, such as `ResourceNotFoundException`.
        code: Option<String>,
        /// The service's message, unless it would quote the payload.
        message: Option<String>,
    },
    /// The payload is larger than the service takes, and was not sent.
    #[non_exhaustive]
    TooLarge {
        /// Bytes that would have been sent.
        size: usize,
        /// Bytes that the service takes.
        limit: usize,
    },
    /// The request could not be built, signed or sent, or its reply could not be read.
    Client(Arc<dyn StdError + Send + Sync>),
}

impl AwsError {
    pub(crate) fn service(status: u16, code: Option<&str>, message: Option<&str>) -> Self {
        let message = message.filter(|_| !code.is_some_and(|code| QUOTES_PAYLOAD.contains(&code)));
        Self::Service { status, code: code.map(Into::into), message: message.map(Into::into) }
    }

    pub(crate) fn client(cause: impl Into<BoxError>) -> Self {
        Self::Client(cause.into().into())
    }

    /// An `SdkError` prints its whole response, so only chosen parts of it are kept. `None` if it
    /// says nothing that the guard's error does not.
    pub(crate) fn from_sdk<E>(failure: SdkError<E, HttpResponse>) -> Option<Self>
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
    {
        let SdkError::ServiceError(answer) = &failure else {
            return failure.into_source().ok().and_then(Explained::strip).map(Self::client);
        };
        let status = answer.raw().status().as_u16();
        let error = answer.err();
        Some(Self::service(status, error.code(), error.message()))
    }

    /// Whether any request to the same target would meet it, whatever it carried.
    #[cfg(any(feature = "sqs", feature = "kinesis", feature = "dynamodb"))]
    pub(crate) fn is_about_target(&self) -> bool {
        let words =
            ["NotFound", "NonExistent", "DoesNotExist", "AccessDenied", "UnrecognizedClient"];
        match self {
            Self::Service { status: 403 | 404, .. } | Self::Client(_) => true,
            Self::Service { code: Some(code), .. } => words.iter().any(|word| code.contains(word)),
            _ => false,
        }
    }

    /// If Lambda refused the payload itself, the reason under which that is diverted.
    pub(crate) fn objection_to_payload(&self) -> Option<&'static str> {
        match self {
            Self::TooLarge { .. } | Self::Service { status: 413, .. } => Some("too_large"),
            Self::Service { status, code, .. } => {
                let invalid = code.as_deref() == Some("InvalidRequestContentException");
                (invalid || *status == 415).then_some("payload_rejected")
            }
            Self::Function(_) | Self::Client(_) => None,
        }
    }

    /// The error of a call that this ended before any attempt.
    pub(crate) fn before_sending(self, target: &str) -> Error<Self> {
        Error::new(target.into(), ErrorKind::Permanent.into(), 0, false).with_last(Some(self))
    }
}

impl fmt::Display for AwsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(error) => error.fmt(f),
            Self::Service { status, code, message } => {
                write!(f, "HTTP {status}")?;
                code.iter().try_for_each(|code| write!(f, " {}", code.escape_debug()))?;
                message.iter().try_for_each(|message| write!(f, ": {message:?}"))
            }
            Self::TooLarge { size, limit } => write!(f, "{size} bytes exceed the limit of {limit}"),
            Self::Client(cause) => cause.fmt(f),
        }
    }
}

impl StdError for AwsError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Client(cause) => cause.source(),
            _ => None,
        }
    }
}

/// A function's own error: Lambda answered 200, with an `X-Amz-Function-Error` header.
///
/// Only the type is printed, because a function's message often quotes its input.
#[derive(Clone)]
pub struct FunctionError(Arc<Details>);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    error_type: Option<String>,
    error_message: Option<String>,
    #[serde(skip)]
    payload: Bytes,
}

impl FunctionError {
    pub(crate) fn new(payload: Bytes) -> Self {
        let details = serde_json::from_slice(&payload).unwrap_or_default();
        Self(Arc::new(Details { payload, ..details }))
    }

    /// The reply's `errorType`. It is `Sandbox.Timedout` for a function that ran out of time.
    pub fn error_type(&self) -> Option<&str> {
        self.0.error_type.as_deref()
    }

    /// The reply's `errorMessage`.
    pub fn error_message(&self) -> Option<&str> {
        self.0.error_message.as_deref()
    }

    /// The whole reply, with the stack trace if there is one.
    pub fn payload(&self) -> &[u8] {
        &self.0.payload
    }
}

impl fmt::Display for FunctionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the function returned an error")?;
        self.error_type()
            .iter()
            .try_for_each(|name| write!(f, " of type {:?}", format!("{name:.200}")))
    }
}

impl fmt::Debug for FunctionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.error_type().map(|name| format!("{name:.200}"));
        f.debug_struct("FunctionError").field("type", &name).finish_non_exhaustive()
    }
}

impl StdError for FunctionError {}
