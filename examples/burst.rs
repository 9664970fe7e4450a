//! Sends one burst through the plain SDK and then through sideline, and compares them.
//!
//! ```text
//! cargo run --example burst --features sim                              # simulated
//! cargo run --example burst --features sim -- FUNCTION QUEUE_URL [CALLS]
//! ```
//!
//! With arguments it calls, and is billed for, whatever the AWS environment points to. The
//! function should read its payload as `examples/worker.rs` does.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_lambda::error::ProvideErrorMetadata;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use sideline::sim::{self, Execution};
use sideline::{Invoker, Routed, Router, Rule, SqsSink};
use tokio::time::{Instant, sleep};

const USAGE: &str = "usage: burst [FUNCTION QUEUE_URL [CALLS]]";
const CALLS: usize = 2000;
const LIMIT: u32 = 50;
const LARGE: usize = 256 * 1024;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> std::process::ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match &arguments[..] {
        [] => sim::run(simulated()),
        [function, queue] => real(function, queue, CALLS),
        [function, queue, calls] => {
            calls.parse().map_err(|_| USAGE.into()).and_then(|calls| real(function, queue, calls))
        }
        _ => Err(USAGE.into()),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(1, |()| 0).into()
}

async fn simulated() -> Result<()> {
    let aws = sim::Aws::new();
    aws.function("orders").reserve(LIMIT).handler(|payload| {
        let order: Value = serde_json::from_slice(payload).unwrap_or_default();
        let execution = match order["fail"].as_bool() {
            Some(true) => Execution::fails("Poison", "this payload always fails"),
            _ => Execution::returns("{}"),
        };
        execution.after(Duration::from_millis(order["work_ms"].as_u64().unwrap_or(0)))
    });
    println!(
        "Simulated: a function with a reserved concurrency of {LIMIT}, which neither is told."
    );
    compare(&aws.config(), "orders", &aws.queue("side-line").url(), CALLS).await
}

#[tokio::main]
async fn real(function: &str, queue: &str, calls: usize) -> Result<()> {
    compare(&aws_config::load_from_env().await, function, queue, calls).await
}

async fn compare(config: &SdkConfig, function: &str, queue: &str, calls: usize) -> Result<()> {
    let poisoned = |n| n % 50 == 7;
    let oversized = |n| n % 100 == 13;
    let mut rng = fastrand::Rng::with_seed(1);
    let payloads: Vec<_> = (0..calls)
        .map(|n| {
            let padding = "x".repeat(if oversized(n) { LARGE } else { 0 });
            json!({ "n": n, "work_ms": rng.u32(50..350), "fail": poisoned(n), "padding": padding })
        })
        .map(|order| bytes::Bytes::from(order.to_string()))
        .collect();
    let count = |odd: fn(usize) -> bool| (0..calls).filter(|n| odd(*n)).count();
    println!(
        "{calls} invokes at once: {} poisoned, {} oversized.\n",
        count(poisoned),
        count(oversized)
    );

    let lambda = aws_sdk_lambda::Client::new(config);
    let plain = Tally::of(payloads.iter().map(|payload| {
        let payload = aws_sdk_lambda::primitives::Blob::from_maybe_shared(payload.clone());
        let invoke = lambda.invoke().function_name(function).payload(payload).send();
        async {
            match invoke.await {
                Ok(reply) if reply.function_error.is_some() => End::Failed("function error".into()),
                Ok(_) => End::Done,
                Err(error) => {
                    End::Failed(error.code().map_or_else(|| error.to_string(), Into::into))
                }
            }
        }
    }))
    .await?;
    // Lets the function's request rate recover.
    sleep(Duration::from_secs(1)).await;

    let sqs = aws_sdk_sqs::Client::new(config);
    let router = Router::builder(Invoker::new(&lambda, function), SqsSink::new(&sqs, queue))
        .divert_if(Rule::larger_than(LARGE))
        .build()?;
    let guarded = Tally::of(payloads.into_iter().map(|payload| {
        let router = router.clone();
        async move {
            match router.send(payload).await {
                Ok(Routed::Invoked(_)) => End::Done,
                Ok(Routed::Diverted(receipt)) => End::Diverted(receipt.reason().into()),
                Err(unsent) => End::Failed(match unsent.error().last() {
                    Some(last) => format!("{}: {last}", unsent.error().target()),
                    None => unsent.error().kind().to_string(),
                }),
            }
        }
    }))
    .await?;

    print_table(&plain, &guarded);
    Ok(())
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Done,
    Diverted(String),
    Failed(String),
}

struct Tally {
    ends: BTreeMap<End, usize>,
    seconds: f64,
}

impl Tally {
    async fn of(calls: impl Iterator<Item: Future<Output = End> + Send + 'static>) -> Result<Self> {
        let begun = Instant::now();
        let mut ends = BTreeMap::new();
        for end in try_join_all(calls.map(tokio::spawn)).await? {
            *ends.entry(end).or_default() += 1;
        }
        Ok(Self { ends, seconds: begun.elapsed().as_secs_f64() })
    }
}

fn print_table(plain: &Tally, guarded: &Tally) {
    let ends: std::collections::BTreeSet<_> =
        plain.ends.keys().chain(guarded.ends.keys()).collect();
    println!("{:>10}{:>10}", "plain SDK", "sideline");
    for end in ends {
        let label = match end {
            End::Done => "done".into(),
            End::Diverted(reason) => format!("on the side line: {reason}"),
            End::Failed(cause) => format!("failed: {cause}"),
        };
        let [plain, guarded] = [plain, guarded].map(|tally| tally.ends.get(end).unwrap_or(&0));
        println!("{plain:>10}{guarded:>10}   {label}");
    }
    println!("{:>10.1}{:>10.1}   seconds", plain.seconds, guarded.seconds);
}
