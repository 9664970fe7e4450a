//! Takes an event to its reply.

use bytes::Bytes;
use lambda_runtime::{Context, LambdaEvent};
use serde_json::Value;

use super::config::{Config, Mapping};
use super::isolate::RecordError;
use super::order::Order;
use super::reply::{BatchError, BatchReply};
use super::route::RecordRouter;
use super::schedule::run_all;
use super::source_queue::FinishedBatch;
use crate::handler::scoped::{cleanup_scope, scope_of};
use crate::route::event_record::{Kind, group};

impl Config {
    /// Gives `work` each record with its payload, and answers for the batch.
    pub async fn process<Fut>(
        &self,
        event: LambdaEvent<Value>,
        work: impl Fn(Value, Bytes) -> Fut,
    ) -> Result<BatchReply, BatchError>
    where
        Fut: Future<Output = Result<(), RecordError>>,
    {
        let LambdaEvent { mut payload, context } = event;
        let Some(Value::Array(records)) = payload.get_mut("Records").map(Value::take) else {
            return Err(BatchError::WrongEvent);
        };
        let groups: Vec<_> = records.iter().map(group).collect();
        let is_stream = records.iter().filter_map(Kind::of).any(|kind| kind != Kind::Sqs);
        let scope = scope_of(&context, self.margin);
        let cleanup = cleanup_scope(&context, self.margin);

        let router = RecordRouter { config: self, function: &context.invoked_function_arn, work };
        let run = |position: usize| router.route(&records[position], groups[position].is_some());
        let done =
            scope.enter(run_all(Order::new(&groups, is_stream), self.concurrency, run)).await;

        let fails_as_a_whole = self.mapping == Mapping::Any && done.contains(&false);
        if let Some(queue) = &self.queue {
            let batch = FinishedBatch {
                records: &records,
                groups: &groups,
                done: &done,
                // Otherwise Lambda deletes what is done.
                must_delete: fails_as_a_whole,
                backoff: self.backoff,
            };
            cleanup.enter(queue.settle(batch)).await;
        }

        let left = records.iter().zip(done).filter(|(_, done)| !done);
        let ids: Option<Vec<_>> = left.map(|(record, _)| Kind::of(record)?.id(record)).collect();
        let ids = ids.ok_or(BatchError::Nameless)?;
        if fails_as_a_whole {
            return Err(BatchError::Unhandled(ids.len()));
        }
        Ok(BatchReply::new(ids.into_iter().map(Into::into)))
    }

    /// Runs `work` for an event that is no batch, so that no mapping takes a partial reply.
    pub async fn process_alone(
        &self,
        context: &Context,
        work: impl Future<Output = Result<(), RecordError>>,
    ) -> Result<BatchReply, BatchError> {
        let result = scope_of(context, self.margin).enter(self.isolate(|| work)).await;
        result.map(|()| BatchReply::default()).map_err(|failure| {
            self.report(&context.request_id, &failure);
            BatchError::Unhandled(1)
        })
    }
}
