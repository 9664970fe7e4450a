//! Handlers for batches from SQS, Kinesis and DynamoDB Streams.

pub(super) mod engine;
mod order;
#[cfg(feature = "sqs")]
mod queue;
pub(super) mod record;
pub(super) mod reply;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use engine::Problem;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lambda_runtime::{Error as BoxError, LambdaEvent};
use record::{Record, Source};
use reply::{BatchError, BatchReply};
use serde_json::Value;
use tower_service::Service;

use crate::guard::settings::require;
use crate::{Guard, SettingsError, SideLine};

type OnError = dyn Fn(&str, &BoxError) + Send + Sync;
type Handling = BoxFuture<'static, Result<BatchReply, BoxError>>;

/// What the function's event source mapping does with a partial reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    /// It has `ReportBatchItemFailures` among its `FunctionResponseTypes`. **Without that, Lambda
    /// ignores the reply, and the records that failed are lost.**
    ReportsItemFailures,
    /// Safe on any mapping: if one record is not handled, the whole invocation fails.
    Any,
}

/// Handles batches from SQS, Kinesis or DynamoDB Streams, one record at a time.
///
/// **A partial reply loses records unless the mapping has `ReportBatchItemFailures`**, so the
/// builder asks which [`Mapping`] it is.
///
/// Records run concurrently, and in order within a FIFO group, a partition key or an item. An error
/// or a panic fails its record alone, and the reply goes out before the invocation's deadline. The
/// [manual](crate::manual::batches) has the rest.
///
/// ```no_run
/// use sideline::handler::{Batch, Mapping, Record, SqsMessage};
///
/// async fn handle(message: Record<SqsMessage>) -> Result<(), lambda_runtime::Error> {
///     let total: u64 = message.json()?;
///     Ok(())
/// }
///
/// #[tokio::main]
/// async fn main() -> Result<(), lambda_runtime::Error> {
///     let batch = Batch::builder(Mapping::ReportsItemFailures).build()?;
///     lambda_runtime::run(batch.handler(handle)).await
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Batch(Arc<BatchBuilder>);

/// Builds a [`Batch`].
#[must_use]
pub struct BatchBuilder {
    mapping: Mapping,
    concurrency: usize,
    record_timeout: Option<Duration>,
    margin: Option<Duration>,
    side_line: Option<SideLine>,
    divert_ordered: bool,
    on_error: Option<Box<OnError>>,
    #[cfg(feature = "sqs")]
    queue: Option<queue::Queue>,
    #[cfg(feature = "sqs")]
    backoff: Option<crate::policy::backoff::Backoff>,
    /// The last guard whose breaker refused a record.
    refusing: Mutex<Option<Guard>>,
}

impl Batch {
    /// Starts a batch handler for a function that is fed by `mapping`.
    pub fn builder(mapping: Mapping) -> BatchBuilder {
        BatchBuilder {
            mapping,
            concurrency: 16,
            record_timeout: None,
            margin: None,
            side_line: None,
            divert_ordered: false,
            on_error: None,
            #[cfg(feature = "sqs")]
            queue: None,
            #[cfg(feature = "sqs")]
            backoff: None,
            refusing: Mutex::default(),
        }
    }

    /// A Lambda handler that calls `handle` with each record. The type of that says which source it
    /// is for. Each call runs in a [`Scope`](crate::Scope), as under [`scoped`](super::scoped).
    pub fn handler<S, F, Fut>(&self, handle: F) -> BatchHandler
    where
        S: Source,
        F: Fn(Record<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send,
    {
        let batch = self.clone();
        let handle = Arc::new(handle);
        BatchHandler::new(move |event| {
            let batch = batch.clone();
            let handle = handle.clone();
            async move {
                let records = event.payload["Records"].as_array().ok_or(BatchError::WrongEvent)?;
                if !records.is_empty() && !records.iter().any(Record::<S>::is_kind_of) {
                    return Err(BatchError::WrongEvent.into());
                }
                let work = |record, payload| {
                    let handling = Record::new(record, payload).map(&*handle);
                    async { handling.map_err(Problem::unreadable)?.await.map_err(Problem::failed) }
                };
                Ok(batch.process(event, work).await?)
            }
            .boxed()
        })
    }
}

impl BatchBuilder {
    /// How many records run at once. The default is 16.
    pub fn concurrency(mut self, records: usize) -> Self {
        self.concurrency = records;
        self
    }

    /// Fails a record that takes longer than this. By default it has until the deadline.
    pub fn record_timeout(mut self, time: Duration) -> Self {
        self.record_timeout = Some(time);
        self
    }

    /// How long before the invocation's deadline records are given up, so that the reply goes out.
    /// The default is a tenth of the invocation's time, and at most 1 s.
    pub fn margin(mut self, time: Duration) -> Self {
        self.margin = Some(time);
        self
    }

    /// Diverts the records that the side line's rules pick out, and those that fail while no
    /// guarded call of theirs has met trouble.
    pub fn side_line(mut self, side_line: SideLine) -> Self {
        self.side_line = Some(side_line);
        self
    }

    /// Also diverts out of FIFO queues and streams. Later records then overtake the diverted one.
    pub fn divert_ordered(mut self) -> Self {
        self.divert_ordered = true;
        self
    }

    /// Calls `hook` with the identifier and the error of each record that fails. The crate itself
    /// logs only the identifier, since an error may quote the payload.
    pub fn on_error(mut self, hook: impl Fn(&str, &BoxError) + Send + Sync + 'static) -> Self {
        self.on_error = Some(Box::new(hook));
        self
    }

    /// Lets the handler act on the source queue: for [`backoff`](Self::backoff), and under
    /// [`Mapping::Any`] to delete what it has handled, so that this does not run again.
    #[cfg(feature = "sqs")]
    pub fn sqs(mut self, client: &aws_sdk_sqs::Client) -> Self {
        self.queue = Some(queue::Queue(crate::attach!(aws_sdk_sqs, client)));
        self
    }

    /// Hides each SQS message that is not handled for a random time, below a ceiling that starts at
    /// `base` and doubles with each receive up to `cap`.
    #[cfg(feature = "sqs")]
    pub fn backoff(mut self, base: Duration, cap: Duration) -> Self {
        self.backoff = Some(crate::policy::backoff::Backoff { base, cap });
        self
    }

    /// Makes the batch handler.
    ///
    /// # Errors
    ///
    /// Names the first setting that is outside its range, or that lacks another.
    pub fn build(self) -> Result<Batch, SettingsError> {
        require(self.concurrency >= 1, "concurrency", "at least 1")?;
        require(self.record_timeout != Some(Duration::ZERO), "record_timeout", "above zero")?;
        require(
            self.side_line.is_some() || !self.divert_ordered,
            "side_line",
            "given for `divert_ordered`",
        )?;
        self.side_line.as_ref().map(SideLine::check).transpose()?;
        #[cfg(feature = "sqs")]
        if let Some(backoff) = self.backoff {
            require(self.queue.is_some(), "sqs", "given for `backoff`")?;
            let in_range = |time: Duration| (1..=11 * 3600).contains(&time.as_secs());
            require(
                in_range(backoff.base) && in_range(backoff.cap),
                "backoff",
                "from 1 s to 11 hours",
            )?;
        }
        Ok(Batch(Arc::new(self)))
    }
}

impl fmt::Debug for BatchBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchBuilder").field("mapping", &self.mapping).finish_non_exhaustive()
    }
}

/// A service for `lambda_runtime::run` or `run_concurrent`. Made by [`Batch::handler`] and
/// [`Batch::consumer`].
#[derive(Clone)]
pub struct BatchHandler(Arc<dyn Fn(LambdaEvent<Value>) -> Handling + Send + Sync>);

impl BatchHandler {
    pub(super) fn new(
        handle: impl Fn(LambdaEvent<Value>) -> Handling + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(handle))
    }
}

impl Service<LambdaEvent<Value>> for BatchHandler {
    type Response = BatchReply;
    type Error = BoxError;
    type Future = Handling;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, event: LambdaEvent<Value>) -> Handling {
        (self.0)(event)
    }
}

impl fmt::Debug for BatchHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHandler").finish_non_exhaustive()
    }
}
