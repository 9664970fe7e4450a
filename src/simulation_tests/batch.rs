//! A batch handler drains a queue while things go wrong, and while its invocations crash.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use fastrand::Rng;
use lambda_runtime::{Context, LambdaEvent};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use super::coverage::count;
use super::world::{World, ms, one_in, panic_quietly, pick};
use crate::handler::{Batch, Mapping, Record, SqsMessage};
use crate::sync::{Mutex, lock};
use crate::{Envelope, KinesisSink, SideLine, SqsSink, sim};

const TIMEOUT: u64 = 2000;

pub async fn drain(world: &World, rng: &mut Rng) {
    let is_fifo = rng.bool();
    let source = world.aws.queue(if is_fifo { "in.fifo" } else { "in" });
    let dead = world.aws.queue("dead");
    let bodies: Vec<_> = (1000..rng.u32(1001..1010)).map(|n| n.to_string()).collect();
    for body in &bodies {
        let send = world.sqs.send_message().queue_url(source.url()).message_body(body);
        let group = is_fifo.then(|| rng.u8(..2).to_string());
        let id = is_fifo.then(|| body.clone());
        send.set_message_group_id(group).set_message_deduplication_id(id).send().await.unwrap();
    }

    let reports = rng.bool();
    let handled = Arc::new(Mutex::new(HashSet::new()));
    let hot = world.hot();
    let own = Mutex::new(rng.fork());
    let noted = handled.clone();
    let handler = batch(world, reports, rng).handler(move |record: Record<SqsMessage>| {
        let hot = hot.clone();
        let noted = noted.clone();
        let fate = lock(&own).u8(..10);
        async move {
            let body = record.json::<u32>()?.to_string();
            match fate {
                0 => return Err("it failed".into()),
                1 => panic_quietly(),
                2 => sleep(ms(2 * TIMEOUT)).await,
                _ => drop(hot.invoke(body.clone()).await?),
            }
            lock(&noted).insert(body);
            Ok(())
        }
    });
    let mut mapping = sim::Mapping::new(rng.usize(1..=10)).give_up_after(3, &dead);
    if reports {
        mapping = mapping.report_item_failures();
    }
    let faults = tokio::spawn(world.clone().disturb(rng.fork()));
    let invoke = async |event| {
        let mut context = Context::default();
        let begun = Instant::now();
        context.deadline = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + TIMEOUT;
        let crash = one_in(rng, 8).then(|| rng.u64(..500));
        let call = handler.clone().oneshot(LambdaEvent::new(event, context));
        let reply = timeout(ms(crash.unwrap_or(TIMEOUT + 1)), call).await;
        let is_excused = crash.is_some() || world.journal.has_jumped_since(begun);
        assert!(reply.is_ok() || is_excused, "a handler outlived its invocation");
        serde_json::to_value(reply.ok()?.ok()?).ok()
    };
    mapping.drain_queue(&source, invoke).await;
    faults.await.unwrap();

    let side_line = world.side_line();
    for body in bodies {
        let is_it = |envelope: &Envelope| envelope.payload() == Some(body.as_bytes());
        count(match () {
            () if lock(&handled).contains(&body) => "record handled",
            () if side_line.iter().any(is_it) => "record diverted",
            () if dead.messages().contains(&body) => "record given up",
            () => panic!("record {body} was acknowledged and lost"),
        });
    }
}

fn batch(world: &World, reports: bool, rng: &mut Rng) -> Batch {
    let mut batch =
        Batch::builder(if reports { Mapping::ReportsItemFailures } else { Mapping::Any })
            .concurrency(pick(rng, [1, 3, 16]))
            .record_timeout(ms(pick(rng, [300, 10_000])));
    if rng.bool() {
        batch = batch.sqs(&world.sqs).backoff(ms(1000), ms(5000));
    }
    if !one_in(rng, 4) {
        batch = batch.side_line(match &world.queue {
            Some(queue) => SideLine::new(SqsSink::new(&world.sqs, queue.url())),
            None => SideLine::new(KinesisSink::new(&world.kinesis, "side")),
        });
        if rng.bool() {
            batch = batch.divert_ordered();
        }
    }
    batch.build().unwrap()
}
