//! What the audit is given: functions, their event sources and their destinations.

use crate::aws::arn::{Arn, FunctionName};

/// A function. Throughout, `None` is unknown, and what is unknown is not judged.
#[derive(Debug, Default)]
pub(in crate::diagnose) struct Function {
    pub timeout: u32,
    /// `Some(None)` if it has no reserved concurrency.
    pub reserved: Option<Option<u32>>,
    /// Its on-failure destinations and dead-letter queue, as ARNs.
    pub on_failure: Option<Vec<String>>,
    pub on_success: Vec<String>,
    /// Whether it gets asynchronous events, as far as its settings show.
    pub is_async: Option<bool>,
    pub sources: Vec<Source>,
}

/// An enabled mapping, and what it reads.
#[derive(Debug, Default)]
pub(in crate::diagnose) struct Source {
    pub arn: String,
    pub reports_failures: bool,
    pub batch_size: u32,
    pub batch_window: u32,
    /// The most invocations that it makes at once.
    pub concurrency: Option<u32>,
    pub retries_for_ever: bool,
    pub visibility: Option<u32>,
    /// The queue's dead-letter queue, or the stream's on-failure destination.
    pub side_line: Option<Option<String>>,
}

/// The most pollers that Lambda runs for a queue with no `MaximumConcurrency`.
pub(in crate::diagnose) const MAX_POLLERS: u32 = 1250;

impl Function {
    pub fn side_lines(&self) -> impl Iterator<Item = &String> {
        self.on_failure
            .iter()
            .flatten()
            .chain(self.sources.iter().flat_map(|source| source.side_line.iter().flatten()))
    }

    /// Its side lines and its on-success destinations.
    pub fn destinations(&self) -> impl Iterator<Item = &String> {
        self.side_lines().chain(&self.on_success)
    }
}

/// The name of the function that `arn` is, if it is one.
pub(in crate::diagnose) fn function_name_of(arn: &str) -> Option<&str> {
    Arn::parse(arn).filter(|arn| arn.service == "lambda").map(|_| FunctionName::parse(arn).name)
}
