//! Reads a region's quota, reservations and queue mappings for a diagnosis.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::functions::CONCURRENT_READS;
use super::inspection::Inspection;
use super::response::non_negative;
use crate::aws::arn::Arn;
use crate::aws::own_call::send;
use crate::aws::target::ANY_RESOURCE;
use crate::diagnose::limits::{Limits, QueueMapping, is_edge_replica};
use crate::diagnose::window::Window;

/// Reservations are asked for one by one. These many throttled functions of a window are asked
/// about, and then others until all that is reserved is accounted for.
const MAX_THROTTLED: usize = 20;
const MAX_RESERVATIONS: usize = 300;

impl Inspection<'_> {
    pub(super) async fn quota(&self) -> Limits {
        let action = "lambda:GetAccountSettings";
        let settings = self.ok_or_gap(
            action,
            send!(self.aws.lambda.read(ANY_RESOURCE), self.aws.lambda.sdk.get_account_settings())
                .await,
        );
        let limit = settings.and_then(|settings| settings.account_limit);
        Limits {
            region: self.region(),
            quota: limit.as_ref().map(|limit| non_negative(limit.concurrent_executions)),
            unreserved: limit
                .and_then(|limit| limit.unreserved_concurrent_executions)
                .map(non_negative),
            ..Limits::default()
        }
    }

    /// Adds the reservations and mappings that bear on `windows` to `limits`.
    pub(super) async fn read_reservations(
        &self,
        limits: &mut Limits,
        windows: &[Window],
        names: &[String],
    ) {
        let throttled: BTreeSet<_> = windows.iter().flat_map(most_throttled).collect();
        for (step, name) in throttled.iter().enumerate() {
            (self.progress)("throttled functions", step, throttled.len());
            if let Some(slots) = self.reservation(name).await {
                limits.reserved.insert((*name).clone(), slots);
            }
            limits.mappings.extend(self.queue_mappings(name).await);
        }

        let is_active =
            |name: &&String| windows.iter().any(|window| window.functions.contains_key(*name));
        let mut others: Vec<_> = names.iter().filter(|name| !throttled.contains(name)).collect();
        others.sort_by_cached_key(|name| !is_active(name));
        let to_read = &others[..others.len().min(MAX_RESERVATIONS)];

        // Other reservations matter only after a throttle, or if the quota was nearly reached.
        let claimed =
            windows.iter().flat_map(|window| &window.region.claimed).copied().fold(0.0, f64::max);
        if throttled.is_empty() && claimed < 0.9 * f64::from(limits.quota.unwrap_or(0)) {
            return;
        }
        for (step, chunk) in to_read.chunks(CONCURRENT_READS).enumerate() {
            if has_every_reservation(limits) {
                return;
            }
            (self.progress)("reservations", step * CONCURRENT_READS, to_read.len());
            let found = join_all(chunk.iter().map(|name| self.reservation(name))).await;
            for (name, slots) in chunk.iter().zip(found) {
                if let Some(slots) = slots {
                    limits.reserved.insert((*name).clone(), slots);
                }
            }
        }
        if others.len() > MAX_RESERVATIONS && !has_every_reservation(limits) {
            let problem =
                format!("was read for only {MAX_RESERVATIONS} functions that were not throttled");
            self.record_gap("Reserved concurrency", problem);
        }
    }

    async fn queue_mappings(&self, function: &str) -> Vec<QueueMapping> {
        if is_edge_replica(function) {
            return Vec::new();
        }
        let all = self.mappings(Some(function)).await;
        let queues = all
            .into_iter()
            .flatten()
            .filter(|mapping| {
                mapping
                    .event_source_arn()
                    .is_some_and(|arn| Arn::parse(arn).is_some_and(|arn| arn.service == "sqs"))
            })
            // Provisioned pollers exclude `MaximumConcurrency`.
            .filter(|mapping| {
                mapping.provisioned_poller_config().is_none() && mapping.state() != Some("Disabled")
            });
        let mappings = queues.map(|mapping| QueueMapping {
            function: function.into(),
            max_concurrency: mapping
                .scaling_config()
                .and_then(|scaling| scaling.maximum_concurrency)
                .map(non_negative),
            uuid: mapping.uuid.unwrap_or_default(),
        });
        mappings.collect()
    }
}

fn most_throttled(window: &Window) -> Vec<&String> {
    let mut counts = Vec::new();
    for (name, usage) in &window.functions {
        let throttles = usage.throttles.iter().sum::<f64>() as u64;
        if throttles > 0 {
            counts.push((name, throttles));
        }
    }
    counts.sort_by_key(|&(_, throttles)| Reverse(throttles));
    counts.into_iter().take(MAX_THROTTLED).map(|(name, _)| name).collect()
}

/// Whether the reservations that were read add up to all that the region has reserved.
fn has_every_reservation(limits: &Limits) -> bool {
    let (Some(quota), Some(unreserved)) = (limits.quota, limits.unreserved) else { return true };
    limits.reserved.values().flatten().sum::<u32>() >= quota.saturating_sub(unreserved)
}
