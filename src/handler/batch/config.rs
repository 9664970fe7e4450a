//! The settings of a batch handler.

use std::time::Duration;

use lambda_runtime::Error as BoxError;

use super::source_queue::SourceQueue;
use crate::SideLine;
use crate::policy::backoff::Backoff;

type OnError = dyn Fn(&str, &BoxError) + Send + Sync;

/// What the function's event source mapping does with a partial reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    /// It has `ReportBatchItemFailures` among its `FunctionResponseTypes`. **Without that, Lambda
    /// ignores the reply, and the records that failed are lost.**
    ReportsItemFailures,
    /// Safe on any mapping: if one record is not handled, the whole invocation fails.
    Any,
}

pub(in crate::handler) struct Config {
    pub(super) mapping: Mapping,
    pub(super) concurrency: usize,
    pub(super) record_timeout: Option<Duration>,
    pub(super) margin: Option<Duration>,
    pub(super) side_line: Option<SideLine>,
    pub(super) divert_ordered: bool,
    pub(super) on_error: Option<Box<OnError>>,
    pub(super) queue: Option<Box<dyn SourceQueue>>,
    pub(super) backoff: Option<Backoff>,
}
