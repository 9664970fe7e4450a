//! Ways to send a load, all through the real SDK client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use aws_sdk_lambda::config::retry::{RetryConfig, RetryPartition};
use aws_sdk_lambda::config::timeout::TimeoutConfig;
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::{Client, config};
use aws_smithy_runtime::client::retries::TokenBucket;
use backon::{ExponentialBuilder, Retryable};
use sideline::Settings;
use sideline::sim::{self, Execution, Fault, FunctionStats};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Load, percentile};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contender {
    /// The SDK's defaults.
    Plain,
    /// The SDK with ten attempts and no retry quota.
    Tuned,
    /// The same in adaptive mode, which paused time distorts.
    #[allow(dead_code, reason = "only the benchmark has a real clock")]
    Adaptive,
    /// backon with ten attempts and jitter, around an SDK that does not retry.
    Backon,
    /// A semaphore shared by all clients that is told the limits. It sheds a call that has waited
    /// for 2.2 s of a 3 s deadline.
    Oracle,
    /// `attach!` with default settings.
    Sideline,
}

pub struct Outcome {
    pub load: Load,
    /// For each call, the seconds that it took if it was done.
    pub latencies: Vec<Option<f64>>,
    pub seconds: f64,
    pub function: FunctionStats,
    /// Requests that hit the outage.
    pub faults: u64,
}

impl Outcome {
    pub fn done(&self) -> usize {
        self.latencies.iter().flatten().count()
    }

    pub fn requests_per_call(&self) -> f64 {
        self.function.requests as f64 / self.latencies.len() as f64
    }

    pub fn throttled_share(&self) -> f64 {
        self.function.throttles as f64 / self.function.requests as f64
    }

    pub fn latency(&self, share: f64) -> f64 {
        percentile(self.latencies.iter().flatten().copied().collect(), share)
    }

    /// Calls that arrived outside the outage and were not done.
    pub fn healthy_calls_lost(&self) -> usize {
        let healthy = |at| !self.load.outage.as_ref().is_some_and(|outage| outage.contains(at));
        let calls = self.load.calls.iter().zip(&self.latencies);
        calls.filter(|((at, _), latency)| healthy(at) && latency.is_none()).count()
    }
}

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl std::fmt::Display for Contender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain SDK",
            Self::Tuned => "tuned SDK",
            Self::Adaptive => "adaptive SDK",
            Self::Backon => "backon",
            Self::Oracle => "oracle",
            Self::Sideline => "**sideline**",
        })
    }
}

impl Contender {
    pub const ALL: [Self; 5] =
        [Self::Plain, Self::Tuned, Self::Backon, Self::Oracle, Self::Sideline];

    pub fn run(self, load: Load) -> Outcome {
        // The SDK draws its jitter from here.
        fastrand::seed(load.seed);
        sim::run(self.play(load))
    }

    pub async fn play(self, load: Load) -> Outcome {
        let aws = sim::Aws::new();
        let start = Instant::now();
        aws.round_trip(secs(load.round_trip)).account_limit(load.limit.max(1000));
        let function = aws.function("f");
        function.reserve(load.limit).cold_start(secs(load.cold_start)).handler(|payload| {
            Execution::returns("")
                .after(Duration::from_millis(serde_json::from_slice(payload).unwrap()))
        });
        let oracle = Arc::new(Oracle::new(&load, start));
        tokio::spawn(disturb(load.clone(), function.clone(), oracle.clone(), start));

        let clients: Vec<_> = (0..load.clients).map(|n| self.client(&aws, &load, n)).collect();
        let mut calls = Vec::new();
        for (&(arrival, duration), client) in load.calls.iter().zip(clients.iter().cycle()) {
            if start + secs(arrival) > Instant::now() {
                sleep_until(start + secs(arrival)).await;
            }
            let call = self.call(client.clone(), duration, oracle.clone());
            let arrived = Instant::now();
            let deadline = load.deadline.map_or(Duration::MAX, secs);
            calls.push(tokio::spawn(async move {
                let done = timeout(deadline, call).await.unwrap_or(false);
                done.then(|| arrived.elapsed().as_secs_f64())
            }));
        }
        let latencies = futures_util::future::try_join_all(calls).await.unwrap();
        let seconds = start.elapsed().as_secs_f64();
        let faults = function.faults().injected();
        Outcome { load, latencies, seconds, function: function.stats(), faults }
    }

    fn client(self, aws: &sim::Aws, load: &Load, number: usize) -> Client {
        // The SDK's retry quota belongs to the process, and these clients share nothing.
        static PARTITIONS: AtomicU32 = AtomicU32::new(0);
        let partition = RetryPartition::new(PARTITIONS.fetch_add(1, Relaxed).to_string());
        let config = config::Builder::from(&aws.config()).retry_partition(partition);
        let client = |config: config::Builder| Client::from_conf(config.build());
        match self {
            Self::Plain | Self::Oracle => client(config),
            Self::Tuned | Self::Adaptive => {
                let unlimited =
                    RetryPartition::custom("tuned").token_bucket(TokenBucket::unlimited());
                let mode = if self == Self::Tuned {
                    RetryConfig::standard()
                } else {
                    RetryConfig::adaptive()
                };
                let attempts = mode.with_max_attempts(10);
                client(config.retry_config(attempts).retry_partition(unlimited.build()))
            }
            Self::Backon => client(config.retry_config(RetryConfig::disabled())),
            Self::Sideline => {
                let mut timeouts = TimeoutConfig::builder();
                timeouts.set_operation_timeout(load.deadline.map(secs));
                let seeded =
                    Settings::builder().seed(load.seed << 32 | number as u64).build().unwrap();
                sideline::attach!(
                    aws_sdk_lambda,
                    client(config.timeout_config(timeouts.build())),
                    seeded
                )
            }
        }
    }

    async fn call(self, client: Client, duration: f64, oracle: Arc<Oracle>) -> bool {
        let payload = (duration * 1e3).round().to_string();
        let send = || {
            Box::pin(client.invoke().function_name("f").payload(Blob::new(payload.clone())).send())
        };
        match self {
            Self::Backon => {
                let backoff = ExponentialBuilder::new().with_max_times(9).with_jitter();
                send.retry(backoff.with_jitter_seed(fastrand::u64(..))).await.is_ok()
            }
            Self::Oracle => oracle.admit(async { send().await.is_ok() }).await,
            Self::Plain | Self::Tuned | Self::Adaptive | Self::Sideline => send().await.is_ok(),
        }
    }
}

/// Brings on the load's dip or outage, and ends it.
async fn disturb(load: Load, function: sim::Function, oracle: Arc<Oracle>, start: Instant) {
    if let Some((dip, low)) = load.dip {
        sleep_until(start + secs(dip.start)).await;
        function.reserve(low);
        oracle.surplus.store(load.limit - low, Relaxed);
        sleep_until(start + secs(dip.end)).await;
        function.reserve(load.limit);
        oracle.slots.add_permits((load.limit - low - oracle.surplus.swap(0, Relaxed)) as usize);
    }
    if let Some(outage) = load.outage {
        sleep_until(start + secs(outage.start)).await;
        function.faults().share(1.0, Fault::Error(500, "ServiceException"));
        sleep_until(start + secs(outage.end)).await;
        function.faults().clear();
    }
}

struct Oracle {
    slots: Semaphore,
    /// Slots to give up as they come free.
    surplus: AtomicU32,
    longest_wait: Duration,
    start: Instant,
    per_second: f64,
    admitted: AtomicU32,
}

impl Oracle {
    fn new(load: &Load, start: Instant) -> Self {
        Self {
            slots: Semaphore::new(load.limit as usize),
            surplus: AtomicU32::new(0),
            longest_wait: load
                .deadline
                .map_or(Duration::MAX, |deadline| secs(deadline * 2.2 / 3.0)),
            start,
            per_second: f64::from(load.limit) * 10.0,
            admitted: AtomicU32::new(0),
        }
    }

    async fn admit(&self, call: impl Future<Output = bool>) -> bool {
        let Ok(Ok(slot)) = timeout(self.longest_wait, self.slots.acquire()).await else {
            return false;
        };
        let nth = f64::from(self.admitted.fetch_add(1, Relaxed) + 1);
        let token_at = self.start + secs((nth / self.per_second - 1.0).max(0.0));
        if token_at > Instant::now() {
            sleep_until(token_at).await;
        }
        let done = call.await;
        if self.surplus.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_ok() {
            slot.forget();
        }
        done
    }
}
