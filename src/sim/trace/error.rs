//! The error for a trace that cannot be read.

use std::error::Error;
use std::ops::Deref;
use std::sync::Arc;

/// A trace could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TraceError {
    message: String,
    source: Option<Source>,
}

impl TraceError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), source: None }
    }

    pub(super) fn caused_by(source: impl Error + Send + Sync + 'static) -> Self {
        Self { message: source.to_string(), source: Some(Source(Arc::new(source))) }
    }
}

/// An I/O or CSV error, wrapped so that it can be cloned and compared. It dereferences to that
/// error, so `source()` returns the original.
#[derive(Clone, Debug)]
struct Source(Arc<dyn Error + Send + Sync>);

impl Deref for Source {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

impl Eq for Source {}
