//! Starts the records of a batch: so many at once, in their order, and while there is time.

use std::panic::AssertUnwindSafe;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout_at;

use super::order::Order;
use crate::Scope;
use crate::clock::now;
use crate::policy::latency::Latency;
use crate::policy::{FOREVER, after};

/// Calls `run` with the position of each record that may start. Says which of them are done.
pub(super) async fn run_all<Fut: Future<Output = bool>>(
    mut order: Order,
    concurrency: usize,
    run: impl Fn(usize) -> Fut,
) -> Vec<bool> {
    let deadline = Scope::current().deadline.unwrap_or(after(now(), FOREVER));
    let mut done = vec![false; order.len()];
    let mut running = FuturesUnordered::new();
    let mut latency = Latency::default();
    loop {
        while running.len() < concurrency
            && after(now(), latency.mean()) < deadline
            && let Some(position) = order.next()
        {
            let begun = now();
            // A rule or a hook of the user's can panic too.
            let record = AssertUnwindSafe(run(position)).catch_unwind();
            running.push(record.map(move |done| (position, done.unwrap_or(false), now() - begun)));
        }
        let next = timeout_at(deadline.into(), running.next()).await;
        let Ok(Some((position, is_done, took))) = next else { return done };
        done[position] = is_done;
        if is_done {
            order.on_done(position);
            latency.on_success(took);
        } else {
            order.on_failed(position);
        }
    }
}
