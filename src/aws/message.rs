//! What goes to a function, and what comes back.

use std::fmt;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;

use super::options::CallOptions;

/// A payload for a function, and how to send it. Clones share the payload.
///
/// `Vec<u8>`, `Bytes`, `String` and static strings convert into one without a copy. A borrowed
/// `&str` needs `to_owned`.
///
/// ```
/// let request = sideline::Request::json(&[1, 2, 3])?.tenant("acme").repeatable(true);
/// assert_eq!(request.payload(), b"[1,2,3]");
/// # Ok::<(), sideline::JsonError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Request {
    pub(crate) payload: Bytes,
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) options: CallOptions,
    pub(crate) created_at: Option<SystemTime>,
}

impl Request {
    /// A request with these bytes as its payload.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self {
            payload: payload.into(),
            tenant: None,
            options: CallOptions::new(),
            created_at: None,
        }
    }

    /// A request with `value`, as JSON, as its payload.
    ///
    /// # Errors
    ///
    /// If `value` has no JSON form, such as a map whose keys are not strings.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self, JsonError> {
        serde_json::to_vec(value).map(Self::new).map_err(|error| JsonError::new::<T>(&error))
    }

    /// The tenant, for a function with tenant isolation.
    pub fn tenant(mut self, id: impl AsRef<str>) -> Self {
        self.tenant = Some(id.as_ref().into());
        self
    }

    /// The `X-Amzn-Trace-Id` header. The default is that of the [`Scope`](crate::Scope).
    pub fn trace(mut self, header: impl AsRef<str>) -> Self {
        self.options = self.options.trace(header);
        self
    }

    /// Ends the call by this moment, unless another deadline is sooner.
    pub fn deadline(mut self, at: impl Into<Instant>) -> Self {
        self.options = self.options.deadline(at);
        self
    }

    /// Says how much the call matters. The default is the [scope's](crate::Scope::priority).
    pub fn priority(mut self, priority: crate::Priority) -> Self {
        self.options = self.options.priority(priority);
        self
    }

    /// Says whether the function may run twice on this payload. The default is the guard's
    /// [setting](crate::Builder::repeatable), and without one, no.
    pub fn repeatable(mut self, yes: bool) -> Self {
        self.options = self.options.repeatable(yes);
        self
    }

    /// When the payload came to be, for [`Rule::older_than`](crate::Rule::older_than).
    pub fn created_at(mut self, time: SystemTime) -> Self {
        self.created_at = Some(time);
        self
    }

    /// The [tenant](Self::tenant), if there is one.
    pub fn tenant_id(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// The payload.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Takes the payload.
    pub fn into_payload(self) -> Bytes {
        self.payload
    }
}

impl<T: Into<Bytes>> From<T> for Request {
    fn from(payload: T) -> Self {
        Self::new(payload)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("bytes", &self.payload.len()).finish_non_exhaustive()
    }
}

/// What a function returned. After an asynchronous invoke it is empty.
#[derive(Clone)]
pub struct Reply {
    pub(crate) payload: Bytes,
    pub(crate) version: Option<String>,
    pub(crate) request_id: Option<String>,
}

impl Reply {
    /// The bytes that the function returned.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Takes the bytes that the function returned.
    pub fn into_payload(self) -> Bytes {
        self.payload
    }

    /// Reads the reply as JSON.
    ///
    /// # Errors
    ///
    /// If the reply is not JSON, or not a `T`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        from_json(&self.payload)
    }

    /// The version of the function that ran.
    pub fn executed_version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Lambda's id for the invocation, as it appears in the function's logs.
    pub fn request_id(&self) -> Option<&str> {
        self.request_id.as_deref()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("bytes", &self.payload.len())
            .field("request_id", &self.request_id)
            .finish_non_exhaustive()
    }
}

pub(crate) fn from_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, JsonError> {
    serde_json::from_slice(json).map_err(|error| JsonError::new::<T>(&error))
}

/// A value and its JSON do not match. Unlike serde's error, it never quotes the data.
#[derive(Clone, Debug)]
pub struct JsonError {
    type_name: &'static str,
    /// The cause, where serde's words for it hold none of the data.
    cause: Option<String>,
    line: usize,
    column: usize,
}

impl JsonError {
    pub(crate) fn new<T: ?Sized>(error: &serde_json::Error) -> Self {
        let text = error.to_string();
        let harmless = error.classify() != Category::Data || text.starts_with("missing field");
        let type_name = std::any::type_name::<T>();
        let cause = harmless.then_some(text);
        Self { type_name, cause, line: error.line(), column: error.column() }
    }
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { type_name, cause, line, column } = self;
        write!(f, "the JSON does not match `{type_name}`: ")?;
        match cause {
            Some(cause) => f.write_str(cause),
            None => write!(f, "unexpected value at line {line} column {column}"),
        }
    }
}

impl std::error::Error for JsonError {}
