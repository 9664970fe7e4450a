//! What comes back from a function.

use std::fmt;

use bytes::Bytes;
use serde::Deserialize;

use crate::aws::json::{JsonError, from_json};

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
