//! What is done on an SQS queue once a batch has run: backoff, and deletes.

use std::collections::HashMap;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::{BatchBuilder, Mapping};
use crate::aws::own::own_call;
use crate::guard::entropy;

const MAX_ENTRIES: usize = 10;
const REQUESTS_AT_ONCE: usize = 16;

pub(super) struct Queue(pub Client);

/// A receipt handle, with the seconds for which to hide its message, or `None` to delete it.
type Change<'a> = (&'a str, Option<i32>);

impl Queue {
    /// If this fails, messages only come back at their usual time.
    pub async fn settle(
        &self,
        setup: &BatchBuilder,
        records: &[Value],
        groups: &[Option<String>],
        done: &[bool],
    ) {
        let Some(url) =
            records.first().and_then(|record| url_of(record["eventSourceARN"].as_str()?))
        else {
            return;
        };
        // Lambda deletes what is handled, unless the batch is about to fail as a whole.
        let must_delete = setup.mapping == Mapping::Any && done.contains(&false);
        let mut rng = fastrand::Rng::with_seed(fastrand::u64(..) ^ entropy());
        let mut waits = HashMap::new();
        let mut deletes = Vec::new();
        let mut delays = Vec::new();
        for ((record, group), done) in records.iter().zip(groups).zip(done) {
            let Some(handle) = record["receiptHandle"].as_str() else { continue };
            if *done {
                deletes.extend(must_delete.then_some((handle, None)));
            } else if let Some(backoff) = setup.backoff {
                let receives = record["attributes"]["ApproximateReceiveCount"].as_str();
                let earlier =
                    receives.and_then(|n| n.parse::<u32>().ok()).unwrap_or(1).saturating_sub(1);
                let own = backoff.delay(earlier, rng.f64()).as_secs_f64().ceil() as i32;
                // A FIFO group stays locked until all of it is visible, so it comes back together.
                delays.push((
                    handle,
                    Some(group.as_ref().map_or(own, |group| *waits.entry(group).or_insert(own))),
                ));
            }
        }
        let requests = deletes.chunks(MAX_ENTRIES).chain(delays.chunks(MAX_ENTRIES));
        let requests: Vec<_> = requests.map(|changes| self.change(&url, changes)).collect();
        let failed: Vec<usize> =
            stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        let failed: usize = failed.iter().sum();
        if failed > 0 {
            tracing::warn!(
                failed,
                "messages could not be deleted or delayed, and return at their usual time"
            );
        }
    }

    /// Makes changes that are all of one kind, and returns how many failed.
    async fn change(&self, url: &str, changes: &[Change<'_>]) -> usize {
        let numbered =
            changes.iter().enumerate().map(|(n, (handle, wait))| (n.to_string(), *handle, *wait));
        let succeeded = if changes.iter().all(|(_, wait)| wait.is_none()) {
            let entry = |(id, handle, _)| {
                DeleteMessageBatchRequestEntry::builder().id(id).receipt_handle(handle).build()
            };
            let delete =
                self.0.delete_message_batch().set_entries(Some(numbered.flat_map(entry).collect()));
            own_call!(url, delete.queue_url(url)).await.map(|output| output.successful.len())
        } else {
            let entry = |(id, handle, wait)| {
                let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                    .id(id)
                    .receipt_handle(handle);
                entry.set_visibility_timeout(wait).build()
            };
            let hide = self
                .0
                .change_message_visibility_batch()
                .set_entries(Some(numbered.flat_map(entry).collect()));
            own_call!(url, hide.queue_url(url)).await.map(|output| output.successful.len())
        };
        changes.len().saturating_sub(succeeded.unwrap_or(0))
    }
}

/// The client's own endpoint is called. The URL only names the queue.
fn url_of(arn: &str) -> Option<String> {
    let ["arn", partition, "sqs", region, account, name] = arn.split(':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let domain = if partition == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" };
    Some(format!("https://sqs.{region}.{domain}/{account}/{name}"))
}
