//! Prints the heap that the crate holds under loads that try to make it grow, and what a batch costs.

use std::time::{Duration, Instant};

use lambda_runtime::LambdaEvent;
use serde_json::json;
use sideline::handler::{Batch, Mapping, Record, SqsMessage};
use sideline::sim::{self, Execution};
use sideline::{Invoker, Parcel, Router, Rule, Settings, Sink, SinkError};
use tower::ServiceExt;

fn main() {
    println!(
        "| Records in a FIFO batch | Time for each | Peak heap for each |\n| --: | --: | --: |"
    );
    for records in [100, 1_000, 10_000] {
        let (time, bytes) = batch(records);
        println!("| {records} | {:.1} µs | {} bytes |", time.as_secs_f64() * 1e6, bytes);
    }
    println!("\n| Load | Peak heap |\n| --- | --: |");
    for keys in [10_000, 1_000_000] {
        let peak = allocation_counter::measure(|| sim::run(distinct_keys(keys))).bytes_max;
        println!(
            "| {keys} distinct keys through the learned rules | {:.1} MiB |",
            peak as f64 / 1_048_576.0
        );
    }
}

/// What each record costs beyond the event itself. One in 50 fails, and stops its group of ten.
fn batch(records: u32) -> (Duration, u64) {
    let record = |n: u32| {
        let body = if n % 50 == 49 { "fail" } else { "1" };
        json!({ "messageId": n.to_string(), "body": body, "attributes": { "MessageGroupId": (n / 10).to_string() } })
    };
    let handler = Batch::builder(Mapping::ReportsItemFailures).build().unwrap();
    let handler =
        handler.handler(async |record: Record<SqsMessage>| Ok(record.json::<u8>().map(drop)?));
    let run = |_| {
        let event = json!({ "Records": (0..records).map(record).collect::<Vec<_>>() });
        let call = handler.clone().oneshot(LambdaEvent::new(event, Default::default()));
        let begun = Instant::now();
        let heap = allocation_counter::measure(|| {
            assert_eq!(sim::run(call).unwrap().failures().count() as u32, records / 50);
        });
        (begun.elapsed() / records, heap.bytes_max / u64::from(records))
    };
    (0..9).map(run).min().unwrap()
}

/// Every call fails, so that the rules have a reason to remember every key.
async fn distinct_keys(keys: u32) {
    struct Discard;

    impl Sink for Discard {
        fn max_size(&self) -> usize {
            usize::MAX
        }

        async fn send(&self, _: Parcel<'_>) -> Result<(), SinkError> {
            Ok(())
        }
    }

    let aws = sim::Aws::new();
    let function = aws.function("f");
    function.handler(|_| Execution::fails("E", ""));
    let settings = Settings::builder().breaker(false).build().unwrap();
    let lambda =
        sideline::attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()), settings);
    let router = Router::builder(Invoker::new(&lambda, "f"), Discard)
        .key_by(|request| String::from_utf8(request.payload().to_vec()).ok())
        .divert_if(Rule::anomalous())
        .build()
        .unwrap();
    for key in 0..keys {
        router.send(key.to_string()).await.unwrap();
    }
    assert_eq!(function.stats().errors, u64::from(keys));
}
