//! Handlers for batches from SQS, Kinesis and DynamoDB Streams.
//!
//! `process` takes an event to its reply. `schedule` starts its records in order, and `route`
//! runs or diverts each.

mod builder;
mod config;
mod isolate;
mod order;
mod process;
mod record;
mod reply;
mod route;
mod schedule;
mod service;
mod source_queue;
#[cfg(feature = "sqs")]
mod sqs;

use std::fmt;
use std::sync::Arc;

pub use builder::BatchBuilder;
use config::Config;
pub use config::Mapping;
use futures_util::FutureExt;
pub(super) use isolate::RecordError;
use lambda_runtime::Error as BoxError;
pub use record::{Record, Source};
pub use reply::{BatchError, BatchReply};
pub use service::BatchHandler;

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
#[derive(Clone)]
pub struct Batch(pub(super) Arc<Config>);

impl Batch {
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
                    async {
                        handling
                            .map_err(RecordError::unreadable)?
                            .await
                            .map_err(RecordError::failed)
                    }
                };
                Ok(batch.0.process(event, work).await?)
            }
            .boxed()
        })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("mapping", &self.0.mapping).finish_non_exhaustive()
    }
}
