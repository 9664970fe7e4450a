//! Deletes and hides a batch's messages on SQS.

use std::collections::HashMap;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;

use super::source_queue::{FinishedBatch, SourceQueue};
use crate::aws::arn::Arn;
use crate::aws::client::GuardedClient;
use crate::aws::own_call::send;
use crate::clock::entropy;

const MAX_ENTRIES: usize = 10;
const REQUESTS_AT_ONCE: usize = 16;

/// A message to hide.
struct Delay<'a> {
    receipt_handle: &'a str,
    seconds: i32,
}

impl SourceQueue for GuardedClient<Client> {
    fn settle<'a>(&'a self, batch: FinishedBatch<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(url) = batch.records.first().and_then(queue_url) else { return };
            let deletes = deletes(&batch);
            let delays = delays(&batch);
            let mut requests = Vec::new();
            requests
                .extend(deletes.chunks(MAX_ENTRIES).map(|chunk| delete(self, &url, chunk).boxed()));
            requests
                .extend(delays.chunks(MAX_ENTRIES).map(|chunk| hide(self, &url, chunk).boxed()));
            let succeeded: Vec<usize> =
                stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
            let failed = (deletes.len() + delays.len()).saturating_sub(succeeded.iter().sum());
            if failed > 0 {
                tracing::warn!(
                    failed,
                    "messages could not be deleted or delayed, and return at their usual time"
                );
            }
        })
    }
}

fn queue_url(record: &Value) -> Option<String> {
    Arn::parse(record["eventSourceARN"].as_str()?)?.queue_url()
}

/// The receipt handles of the messages to delete.
fn deletes<'a>(batch: &FinishedBatch<'a>) -> Vec<&'a str> {
    let done = batch.records.iter().zip(batch.done).filter(|(_, done)| **done && batch.must_delete);
    done.filter_map(|(record, _)| record["receiptHandle"].as_str()).collect()
}

fn delays<'a>(batch: &FinishedBatch<'a>) -> Vec<Delay<'a>> {
    let Some(backoff) = batch.backoff else { return Vec::new() };
    let mut rng = fastrand::Rng::with_seed(fastrand::u64(..) ^ entropy());
    let mut by_group = HashMap::new();
    let mut delays = Vec::new();
    for ((record, group), done) in batch.records.iter().zip(batch.groups).zip(batch.done) {
        let Some(receipt_handle) = record["receiptHandle"].as_str().filter(|_| !done) else {
            continue;
        };
        let receives = record["attributes"]["ApproximateReceiveCount"].as_str();
        let earlier = receives.and_then(|n| n.parse::<u32>().ok()).unwrap_or(1).saturating_sub(1);
        let own = backoff.delay(earlier, rng.f64()).as_secs_f64().ceil() as i32;
        // A FIFO group stays locked until all of it is visible, so it comes back together.
        let seconds = group.as_ref().map_or(own, |group| *by_group.entry(group).or_insert(own));
        delays.push(Delay { receipt_handle, seconds });
    }
    delays
}

/// Returns how many were deleted.
async fn delete(client: &GuardedClient<Client>, url: &str, receipt_handles: &[&str]) -> usize {
    let entries = receipt_handles.iter().enumerate().flat_map(|(n, handle)| {
        DeleteMessageBatchRequestEntry::builder().id(n.to_string()).receipt_handle(*handle).build()
    });
    let delete =
        client.sdk.delete_message_batch().queue_url(url).set_entries(Some(entries.collect()));
    let sent = send!(client.idempotent_write(url), delete.clone()).await;
    sent.map_or(0, |output| output.successful.len())
}

/// Returns how many were hidden.
async fn hide(client: &GuardedClient<Client>, url: &str, delays: &[Delay<'_>]) -> usize {
    let entries = delays.iter().enumerate().flat_map(|(n, delay)| {
        ChangeMessageVisibilityBatchRequestEntry::builder()
            .id(n.to_string())
            .receipt_handle(delay.receipt_handle)
            .visibility_timeout(delay.seconds)
            .build()
    });
    let hide = client.sdk.change_message_visibility_batch().queue_url(url);
    let hide = hide.set_entries(Some(entries.collect()));
    let sent = send!(client.idempotent_write(url), hide.clone()).await;
    sent.map_or(0, |output| output.successful.len())
}
