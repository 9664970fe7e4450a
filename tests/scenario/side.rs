//! Keyed traffic for a function with 50 slots, with and without a side line. Times are in seconds.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use sideline::sim::{self, Execution, Fault};
use sideline::{Invoker, Redrive, Request, Routed, Router, Rule, Settings, SqsSink, attach};
use tokio::time::{Instant, sleep_until};

use super::{log_normal, percentile, poisson};

const LIMIT: u32 = 50;

/// Calls a second that fill the function, at a median of 200 ms and a sigma of 0.5.
const CAPACITY: f64 = 220.6;

#[derive(Clone, Copy)]
struct Call {
    arrival: f64,
    key: u32,
    duration: f64,
    size: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Healthy,
    /// Healthy, but from the noisy key.
    Noise,
    Poison,
}

pub struct Traffic {
    seed: u64,
    calls: Vec<Call>,
    /// Healthy calls that arrive in this period are judged.
    judged: Range<f64>,
    /// A period of 500s. If there is one, payloads are repeatable and a redrive follows.
    outage: Option<Range<f64>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    /// An invoker alone.
    Main,
    /// A router with the learned rules and an SQS side line.
    Side,
}

pub struct Ran {
    /// For each judged call, the seconds that it took if it was done on the main line.
    judged: Vec<Option<f64>>,
    pub diverted: usize,
    pub handed_back: usize,
    /// Healthy calls that the function never ran, even in the redrive if there was one.
    pub never_done: usize,
}

impl Ran {
    pub fn share_invoked(&self) -> f64 {
        self.judged.iter().flatten().count() as f64 / self.judged.len() as f64
    }

    pub fn p99(&self) -> f64 {
        percentile(self.judged.iter().flatten().copied().collect(), 0.99)
    }
}

impl Traffic {
    /// 70% of capacity from 197 keys, and 2% more from three that hold a slot for 30 s and fail.
    pub fn poison(seed: u64, poisoned: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut calls = healthy(&mut rng, 0.7 * CAPACITY, 0.0..120.0, |rng| rng.u32(3..200));
        let poison = healthy(&mut rng, 0.02 * 0.7 * CAPACITY, 0.0..120.0, |rng| rng.u32(0..3));
        let poison =
            poison.into_iter().map(|call| Call { duration: 30.0, kind: Kind::Poison, ..call });
        calls.extend(poison.filter(|_| poisoned));
        Self { seed, calls, judged: 60.0..120.0, outage: None }
    }

    /// 70% of capacity from 50 keys. From 10 s to 25 s one of them sends five times the capacity.
    pub fn noisy_tenant(seed: u64, noisy: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut calls = healthy(&mut rng, 0.7 * CAPACITY, 0.0..30.0, |rng| rng.u32(0..50));
        calls.extend(
            healthy(&mut rng, 5.0 * CAPACITY, 10.0..25.0, |_| 0).into_iter().filter(|_| noisy),
        );
        calls.iter_mut().filter(|call| call.key == 0).for_each(|call| call.kind = Kind::Noise);
        Self { seed, calls, judged: 10.0..25.0, outage: None }
    }

    /// 80% of capacity from up to 1,000 keys, the first of which sends over a fifth of it. Sizes are
    /// Pareto, from 200 bytes with an exponent of 1.
    pub fn quiet(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let skewed = |rng: &mut fastrand::Rng| (1.0 - rng.f64()).powf(-2.8).min(1000.0) as u32;
        let mut calls = healthy(&mut rng, 0.8 * CAPACITY, 0.0..60.0, skewed);
        calls
            .iter_mut()
            .for_each(|call| call.size = (200.0 / (1.0 - rng.f64())).min(900e3) as usize);
        Self { seed, calls, judged: 0.0..60.0, outage: None }
    }

    /// 100 calls a second for 60 s, and 500s from 10 s to 40 s.
    pub fn outage(seed: u64) -> Self {
        let calls =
            healthy(&mut fastrand::Rng::with_seed(seed), 100.0, 0.0..60.0, |rng| rng.u32(0..200));
        Self { seed, calls, judged: 0.0..60.0, outage: Some(10.0..40.0) }
    }

    pub fn run(mut self, line: Line) -> Ran {
        self.calls.sort_by(|a, b| a.arrival.total_cmp(&b.arrival));
        sim::run(self.send(line))
    }

    async fn send(self, line: Line) -> Ran {
        let aws = sim::Aws::new();
        let start = Instant::now();
        let at = move |seconds| sleep_until(start + Duration::from_secs_f64(seconds));
        let function = aws.function("f");
        let done = Arc::new(Mutex::new(HashSet::new()));
        let calls = self.calls.clone();
        let record = done.clone();
        function.reserve(LIMIT).handler(move |payload| {
            let number = Payload::of(payload).number;
            record.lock().unwrap().insert(number);
            let execution = match calls[number].kind {
                Kind::Poison => Execution::fails("Poison", ""),
                Kind::Healthy | Kind::Noise => Execution::returns(""),
            };
            execution.after(Duration::from_secs_f64(calls[number].duration))
        });
        if let Some(outage) = self.outage.clone() {
            tokio::spawn(async move {
                at(outage.start).await;
                function.faults().share(1.0, Fault::Error(500, "ServiceException"));
                at(outage.end).await;
                function.faults().clear();
            });
        }

        let settings =
            Settings::builder().seed(self.seed).repeatable(self.outage.is_some()).build().unwrap();
        let lambda = attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()), settings);
        let sqs = aws_sdk_sqs::Client::new(&aws.config());
        let queue = aws.queue("side").url();
        let invoker = Invoker::new(&lambda, "f");
        let router = Router::builder(invoker.clone(), SqsSink::new(&sqs, &queue))
            .key_by(|request| Some(Payload::of(request.payload()).key.to_string()))
            .divert_if(Rule::anomalous())
            .build()
            .unwrap();

        let mut sends = Vec::new();
        for (number, call) in self.calls.iter().enumerate() {
            at(call.arrival).await;
            let padding = " ".repeat(call.size);
            let request =
                Request::new(format!(r#"{{"number":{number},"key":{}}}{padding}"#, call.key));
            let invoker = invoker.clone();
            let router = router.clone();
            let arrived = Instant::now();
            sends.push(tokio::spawn(async move {
                let routed = match line {
                    Line::Main => invoker.invoke(request).await.map(Routed::Invoked).ok(),
                    Line::Side => router.send(request).await.ok(),
                };
                routed.map(|routed| {
                    matches!(routed, Routed::Invoked(_)).then(|| arrived.elapsed().as_secs_f64())
                })
            }));
        }
        let ends = futures_util::future::try_join_all(sends).await.unwrap();
        if self.outage.is_some() {
            Redrive::from_sqs(&sqs, &queue, invoker).build().unwrap().run().await.unwrap();
        }

        let healthy =
            || self.calls.iter().enumerate().filter(|(_, call)| call.kind == Kind::Healthy);
        let judged = healthy().filter(|(_, call)| self.judged.contains(&call.arrival));
        Ran {
            judged: judged.map(|(number, _)| ends[number].flatten()).collect(),
            diverted: ends.iter().filter(|end| **end == Some(None)).count(),
            handed_back: ends.iter().filter(|end| end.is_none()).count(),
            never_done: healthy()
                .filter(|(number, _)| !done.lock().unwrap().contains(number))
                .count(),
        }
    }
}

fn healthy(
    rng: &mut fastrand::Rng,
    per_second: f64,
    period: Range<f64>,
    key: impl Fn(&mut fastrand::Rng) -> u32,
) -> Vec<Call> {
    let arrivals = poisson(rng, per_second, period.end - period.start);
    let call = |offset| {
        let duration = (log_normal(rng, 0.2, 0.5) * 1e3).round() / 1e3;
        Call {
            arrival: period.start + offset,
            key: key(rng),
            duration,
            size: 0,
            kind: Kind::Healthy,
        }
    };
    arrivals.into_iter().map(call).collect()
}

#[derive(Deserialize)]
struct Payload {
    number: usize,
    key: u32,
}

impl Payload {
    fn of(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap()
    }
}
