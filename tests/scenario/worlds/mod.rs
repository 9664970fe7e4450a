//! Services with no clean limit: noise, hot and dead keys, rivals, blips and brown-outs.
//!
//! A world is a service and the calls made to it. It is played once with guards and once with the
//! plain SDK, and the two are compared.

mod callers;
mod named;
mod random;
mod sdk_rules;
mod service;
mod target;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use callers::Model;
pub use named::{brown_out, named, shedding_proxy, slow_bursts, slow_but_healthy, uneven_network};
pub use random::{random, random_burst};
pub use service::{Answer, Running, Service};
pub use target::Comparison;
use tokio::time::{Instant, sleep_until};

use super::{log_normal, percentile, poisson};

/// Which SDK client makes the calls. They differ in their retries, and in how throttles are labelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    /// Lambda's `Invoke`.
    Invoke,
    /// DynamoDB's `GetItem`.
    Read,
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub arrives: f64,
    pub runs: f64,
    /// One of 100.
    pub key: u8,
    pub timeout: Option<f64>,
    pub is_rival: bool,
}

/// How calls arrive. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub starts: f64,
    pub at_once: usize,
    pub per_second: f64,
    pub lasts: f64,
    pub median: f64,
    pub sigma: f64,
    pub timeout: Option<f64>,
    /// It comes from a plain SDK client of someone else's, and is not judged.
    pub is_rival: bool,
}

#[derive(Clone, Debug)]
pub struct World {
    pub seed: u64,
    pub api: Api,
    /// Processes, which take the calls in turn and share nothing.
    pub clients: usize,
    pub traffic: Vec<Traffic>,
    pub service: Service,
}

/// One process's way of making calls.
pub trait Caller: Clone + Send + 'static {
    /// Whether the call was done.
    fn call(self, call: Call) -> impl Future<Output = bool> + Send;
}

/// What became of the calls that are judged.
#[derive(Debug)]
pub struct Played {
    /// Each call, and the seconds that it took if it was done.
    pub calls: Vec<(Call, Option<f64>)>,
    pub requests: u64,
    pub requests_in_outage: u64,
}

impl Played {
    pub fn done(&self) -> f64 {
        self.calls.iter().filter(|(_, took)| took.is_some()).count() as f64
    }

    /// Those done of the calls that arrive in a period.
    pub fn done_in(&self, period: &Range<f64>) -> f64 {
        let done = self.calls.iter().filter(|(_, took)| took.is_some());
        done.filter(|(call, _)| period.contains(&call.arrives)).count() as f64
    }

    pub fn share_done(&self) -> f64 {
        self.done() / self.calls.len() as f64
    }

    pub fn median(&self) -> f64 {
        percentile(self.calls.iter().filter_map(|(_, took)| *took).collect(), 0.5)
    }

    pub fn requests_per_done(&self) -> f64 {
        self.requests as f64 / self.done()
    }
}

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl World {
    /// Plays the world in paused time. `caller` makes a process from its number, which is `None`
    /// for the rival.
    pub fn play<C: Caller>(&self, caller: impl Fn(&Arc<Running>, Option<usize>) -> C) -> Played {
        // The SDK draws its jitter from here.
        fastrand::seed(self.seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let start = Instant::now();
            let service = Arc::new(Running::new(self.service.clone(), self.seed));
            let rival = caller(&service, None);
            let ours: Vec<_> = (0..self.clients).map(|n| caller(&service, Some(n))).collect();
            let mut tasks = Vec::new();
            for call in self.calls() {
                if Instant::now() < start + secs(call.arrives) {
                    sleep_until(start + secs(call.arrives)).await;
                }
                if call.is_rival {
                    tokio::spawn(rival.clone().call(call));
                    continue;
                }
                let arrived = Instant::now();
                let done = ours[tasks.len() % self.clients].clone().call(call);
                tasks.push(tokio::spawn(async move {
                    (call, done.await.then(|| arrived.elapsed().as_secs_f64()))
                }));
            }
            let mut calls = Vec::new();
            for task in tasks {
                calls.push(task.await.unwrap());
            }
            let (requests, requests_in_outage) = service.requests();
            Played { calls, requests, requests_in_outage }
        })
    }

    fn calls(&self) -> Vec<Call> {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mut calls = Vec::new();
        for traffic in &self.traffic {
            let mut offsets = vec![0.0; traffic.at_once];
            if traffic.per_second > 0.0 {
                offsets.extend(poisson(&mut rng, traffic.per_second, traffic.lasts));
            }
            calls.extend(offsets.into_iter().map(|offset| Call {
                arrives: traffic.starts + offset,
                // Whole milliseconds, as the timers have it.
                runs: (log_normal(&mut rng, traffic.median, traffic.sigma) * 1e3).round() / 1e3,
                key: rng.u8(..100),
                timeout: traffic.timeout,
                is_rival: traffic.is_rival,
            }));
        }
        calls.sort_by(|a, b| a.arrives.total_cmp(&b.arrives));
        calls
    }
}
