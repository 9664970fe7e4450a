//! Loads on what is behind a function: a table, and an HTTP server.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::config::retry::RetryPartition;
use aws_sdk_dynamodb::types::AttributeValue;
use aws_sdk_dynamodb::{Client, config};
use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use lambda_runtime::{Context, LambdaEvent, service_fn};
use sideline::{Guard, Settings, sim};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::ServiceExt;

use super::poisson;

fn client(aws: &sim::Aws, guarded: bool, seed: u64) -> Client {
    // The SDK's retry quota belongs to the process, and each of these clients stands for one.
    static PARTITIONS: AtomicU32 = AtomicU32::new(0);
    let partition = RetryPartition::new(format!("table-{}", PARTITIONS.fetch_add(1, Relaxed)));
    let client =
        Client::from_conf(config::Builder::from(&aws.config()).retry_partition(partition).build());
    let seeded = Settings::builder().seed(seed).build().unwrap();
    if guarded { sideline::attach!(aws_sdk_dynamodb, client, seeded) } else { client }
}

async fn put(client: Client, id: usize) -> bool {
    let put = client.put_item().table_name("t").item("id", AttributeValue::N(id.to_string()));
    Box::pin(put.send()).await.is_ok()
}

pub struct Writes {
    pub done: usize,
    pub seconds: f64,
    pub requests_per_call: f64,
}

/// 3,000 `PutItem` at once, to a table that takes 100 a second.
pub fn table(seed: u64, guarded: bool) -> Writes {
    fastrand::seed(seed);
    sim::run(async {
        let aws = sim::Aws::new();
        let start = Instant::now();
        let table = aws.table("t");
        let client = client(&aws, guarded, seed);
        table.capacity(100, 100);
        let ends =
            try_join_all((0..3000).map(|id| tokio::spawn(put(client.clone(), id)))).await.unwrap();
        let done = ends.iter().filter(|done| **done).count();
        assert_eq!(table.writes(), done as u64);
        Writes {
            done,
            seconds: start.elapsed().as_secs_f64(),
            requests_per_call: table.requests() as f64 / 3000.0,
        }
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sickness {
    /// The table has no capacity. The baseline is the SDK's defaults.
    Table,
    /// The server hangs, and attempts time out after 1 s. The baseline is backon's defaults.
    Http,
}

/// Seconds.
const SICK: Range<f64> = 5.0..125.0;
const END: f64 = 140.0;
const FUNCTION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Cost {
    /// By the invocations that arrive during the sickness.
    pub billed_seconds: f64,
    pub peak_concurrency: usize,
    /// From the recovery to the arrival of the last invocation that fails or is slowed.
    pub seconds_to_full_speed: f64,
}

impl Cost {
    pub fn mean_concurrency(&self) -> f64 {
        self.billed_seconds / (SICK.end - SICK.start)
    }
}

/// What one environment keeps between invocations.
enum Environment {
    Table(Client),
    Guard(Guard),
    Backon,
}

/// 200 invocations a second of a 100 ms handler, whose downstream is sick for two minutes.
pub fn sick_downstream(seed: u64, sickness: Sickness, guarded: bool) -> Cost {
    fastrand::seed(seed);
    sim::run(async {
        let aws = sim::Aws::new();
        let start = Instant::now();
        let table = aws.table("t");
        let idle = Arc::new(Mutex::new(Vec::new()));
        let mut environments = 0;
        let mut invocations = Vec::new();
        for (id, arrival) in
            poisson(&mut fastrand::Rng::with_seed(seed), 200.0, END).into_iter().enumerate()
        {
            sleep_until(start + Duration::from_secs_f64(arrival)).await;
            table.capacity(0, if SICK.contains(&arrival) { 0 } else { 1000 });
            // Lambda uses the warmest environment first, and starts one only if none is idle.
            let warm = idle.lock().unwrap().pop();
            let environment = warm.unwrap_or_else(|| {
                environments += 1;
                let seed = seed << 32 | environments as u64;
                match (sickness, guarded) {
                    (Sickness::Table, _) => Environment::Table(client(&aws, guarded, seed)),
                    (Sickness::Http, false) => Environment::Backon,
                    (Sickness::Http, true) => {
                        let guard = Guard::builder("http").attempt_timeout(Duration::from_secs(1));
                        Environment::Guard(guard.seed(seed).build().unwrap())
                    }
                }
            });
            let idle = idle.clone();
            invocations.push(tokio::spawn(async move {
                let begun = Instant::now();
                let done =
                    timeout(FUNCTION_TIMEOUT, environment.invoke(id, start)).await.unwrap_or(false);
                idle.lock().unwrap().push(environment);
                (arrival, begun.elapsed().as_secs_f64(), done)
            }));
        }
        let ends = try_join_all(invocations).await.unwrap();
        let last_slowed = ends.iter().rfind(|(_, took, done)| !done || *took > 0.15).unwrap().0;
        Cost {
            billed_seconds: ends.iter().filter(|end| SICK.contains(&end.0)).map(|end| end.1).sum(),
            peak_concurrency: environments,
            seconds_to_full_speed: (last_slowed - SICK.end).max(0.0),
        }
    })
}

impl Environment {
    async fn invoke(&self, id: usize, start: Instant) -> bool {
        let request = move || async move {
            let hangs = SICK.contains(&start.elapsed().as_secs_f64());
            sleep(if hangs { Duration::MAX } else { Duration::from_millis(5) }).await;
            Ok::<(), ()>(())
        };
        in_function(async {
            sleep(Duration::from_millis(95)).await;
            match self {
                Self::Table(client) => put(client.clone(), id).await,
                Self::Guard(guard) => guard.call(request).await.is_ok(),
                Self::Backon => {
                    let attempt = || timeout(Duration::from_secs(1), request());
                    attempt.retry(ExponentialBuilder::default()).await.is_ok()
                }
            }
        })
        .await
    }
}

/// A function whose table is short of capacity. Each environment has its own client.
#[derive(Clone, Copy)]
pub struct Trouble {
    /// Each request's arrival, in seconds.
    arrivals: fn(&mut fastrand::Rng) -> Vec<f64>,
    /// How many items a request writes, in turn.
    writes: usize,
    /// The table's writes a second.
    capacity: u32,
    /// The table throttles everything for 2 s from this time.
    stalls_at: Option<f64>,
}

pub const TROUBLES: [(&str, Trouble); 3] = [
    (
        "a table throttles everything for 2 s",
        Trouble {
            arrivals: |rng| poisson(rng, 100.0, 6.0),
            writes: 1,
            capacity: 1000,
            stalls_at: Some(2.0),
        },
    ),
    (
        "three writes in turn, at one a second",
        Trouble {
            arrivals: |_| (0..20).map(|n| f64::from(n) * 10.0).collect(),
            writes: 3,
            capacity: 1,
            stalls_at: None,
        },
    ),
    (
        "200 environments on 50 writes a second",
        Trouble { arrivals: |_| vec![0.0; 200], writes: 1, capacity: 50, stalls_at: None },
    ),
];

#[derive(Debug)]
pub struct Requests {
    pub all: usize,
    pub failed: usize,
    pub billed_seconds: f64,
}

impl Trouble {
    pub fn play(self, seed: u64, guarded: bool) -> Requests {
        fastrand::seed(seed);
        sim::run(async {
            let aws = sim::Aws::new();
            let start = Instant::now();
            let table = aws.table("t");
            table.capacity(0, self.capacity);
            if let Some(at) = self.stalls_at {
                let table = table.clone();
                tokio::spawn(async move {
                    sleep(Duration::from_secs_f64(at)).await;
                    table.capacity(0, 0);
                    sleep(Duration::from_secs(2)).await;
                    table.capacity(0, self.capacity);
                });
            }
            let idle = Arc::new(Mutex::new(Vec::new()));
            let mut requests = Vec::new();
            for arrival in (self.arrivals)(&mut fastrand::Rng::with_seed(seed)) {
                sleep_until(start + Duration::from_secs_f64(arrival)).await;
                let id = requests.len();
                let warm = idle.lock().unwrap().pop();
                let client = warm.unwrap_or_else(|| client(&aws, guarded, seed << 32 | id as u64));
                let idle = idle.clone();
                requests.push(tokio::spawn(async move {
                    let begun = Instant::now();
                    let done = in_function(async {
                        for _ in 0..self.writes {
                            if !put(client.clone(), id).await {
                                return false;
                            }
                        }
                        true
                    })
                    .await;
                    idle.lock().unwrap().push(client);
                    (done, begun.elapsed().as_secs_f64())
                }));
            }
            let ends = try_join_all(requests).await.unwrap();
            Requests {
                all: ends.len(),
                failed: ends.iter().filter(|(done, _)| !done).count(),
                billed_seconds: ends.iter().map(|(_, took)| took).sum(),
            }
        })
    }
}

/// Runs `work` as a scoped handler. The scope reaches only guards, so it changes nothing for the
/// baselines.
async fn in_function(work: impl Future<Output = bool>) -> bool {
    let mut work = Some(work);
    let handler = service_fn(|_| work.take().unwrap().map(Ok::<_, ()>));
    let mut context = Context::default();
    context.deadline =
        (SystemTime::UNIX_EPOCH.elapsed().unwrap() + FUNCTION_TIMEOUT).as_millis() as u64;
    sideline::handler::scoped(handler).oneshot(LambdaEvent::new((), context)).await == Ok(true)
}
