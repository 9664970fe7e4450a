//! Loads on a shared quota, and loads of mixed priority.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sideline::sim::{self, Execution};
use sideline::{Guards, Invoker, Priority, Request, Settings, attach};
use tokio::time::{Instant, sleep_until};

use super::{log_normal, percentile};

/// The latencies of one kind of call, in seconds. `None` for a call that was not done.
pub struct Calls(Vec<Option<f64>>);

impl Calls {
    pub fn done(&self) -> f64 {
        self.0.iter().flatten().count() as f64 / self.0.len() as f64
    }

    pub fn p99(&self) -> f64 {
        percentile(self.0.iter().flatten().copied().collect(), 0.99)
    }
}

/// Calls at random moments. Each runs for about `median` seconds, and may take five times that.
struct Stream {
    invoker: Invoker,
    priority: Priority,
    rate: f64,
    median: f64,
    seconds: std::ops::Range<f64>,
}

impl Stream {
    async fn run(self, seed: u64, start: Instant) -> Calls {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut at = self.seconds.start;
        let mut calls = tokio::task::JoinSet::new();
        while at < self.seconds.end {
            sleep_until(start + Duration::from_secs_f64(at)).await;
            let invoker = self.invoker.clone();
            let arrived = Instant::now();
            let request = Request::new(log_normal(&mut rng, self.median, 0.3).to_string())
                .priority(self.priority);
            let request = request.deadline(arrived + Duration::from_secs_f64(5.0 * self.median));
            calls.spawn(async move {
                invoker.invoke(request).await.ok().map(|_| arrived.elapsed().as_secs_f64())
            });
            at -= (1.0 - rng.f64()).ln() / self.rate;
        }
        Calls(calls.join_all().await)
    }
}

fn seconds_in(payload: &[u8]) -> f64 {
    serde_json::from_slice(payload).unwrap()
}

fn runs_for(seconds: f64) -> Execution {
    Execution::returns("").after(Duration::from_secs_f64(seconds))
}

/// Two functions each use 150 of a quota of 1,000, and a third jumps to `spike` for a minute. Returns
/// the calls of the two, and the share of the quota in use during the last 50 s of that minute.
pub fn spiky_neighbour(spike: f64, shares_a_budget: bool, seed: u64) -> (Calls, f64) {
    const MEDIAN: f64 = 5.0;
    sim::run(async {
        let aws = sim::Aws::new();
        let start = Instant::now();
        let busy = Arc::new(Mutex::new(0.0));
        let guards = || Guards::new(Settings::builder().seed(seed).build().unwrap());
        let shared = guards();
        let stream = |name, concurrency: f64, seconds| {
            let busy = busy.clone();
            aws.function(name).handler(move |payload| {
                let from = start.elapsed().as_secs_f64();
                let takes = seconds_in(payload);
                *busy.lock().unwrap() += ((from + takes).min(75.0) - from.max(25.0)).max(0.0);
                runs_for(takes)
            });
            let guards = if shares_a_budget { shared.clone() } else { guards() };
            let invoker = Invoker::new(
                &attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()), guards),
                name,
            );
            Stream {
                invoker,
                priority: Priority::Normal,
                rate: concurrency / MEDIAN,
                median: MEDIAN,
                seconds,
            }
        };
        let (first, second, _) = tokio::join!(
            stream("first", 150.0, 0.0..75.0).run(seed, start),
            stream("second", 150.0, 0.0..75.0).run(seed + 100, start),
            stream("spiky", spike, 15.0..75.0).run(seed + 200, start),
        );
        (Calls([first.0, second.0].concat()), *busy.lock().unwrap() / 50.0 / 1000.0)
    })
}

/// A function with 50 slots gets `load` times its capacity for 30 s, and a fifth of that has
/// `priority`. Returns that fifth.
pub fn priorities(load: f64, priority: Priority, seed: u64) -> Calls {
    const MEDIAN: f64 = 0.5;
    sim::run(async {
        let aws = sim::Aws::new();
        let start = Instant::now();
        aws.function("f").reserve(50).handler(|payload| runs_for(seconds_in(payload)));
        let settings = Settings::builder().seed(seed).build().unwrap();
        let invoker = Invoker::new(
            &attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()), settings),
            "f",
        );
        let stream = |priority, share: f64| Stream {
            invoker: invoker.clone(),
            priority,
            rate: share * load * 50.0 / MEDIAN,
            median: MEDIAN,
            seconds: 0.0..30.0,
        };
        tokio::join!(
            stream(priority, 0.2).run(seed, start),
            stream(Priority::Normal, 0.8).run(seed + 100, start)
        )
        .0
    })
}
