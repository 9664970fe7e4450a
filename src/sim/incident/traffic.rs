//! Sends each load's requests, retries and follow-on events to the Lambda model.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::load::{Load, uniform};
use crate::sim::lambda::capacity::InvocationType;
use crate::sim::lambda::execution::Execution;

/// Lambda drops an event that has been through this many invocations.
const MAX_DEPTH: u32 = 16;

/// Without a bound on the attempts that wait, a recursive loop would fill any memory.
const MAX_WAITING: usize = 5000;

/// Reserved concurrency that one load's function is given during the run.
pub(super) struct Reservation {
    /// Seconds from the start.
    pub at: f64,
    /// The index of the load.
    pub load: usize,
    pub slots: u32,
}

/// One attempt at running an event. Attempts sort by time.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Attempt {
    at: Duration,
    /// The index of the load.
    load: usize,
    throttles: u32,
    failures: u32,
    /// How many invocations led to this event.
    depth: u32,
}

/// Runs the loads for `length` seconds from `start`.
pub(super) fn run(
    loads: &[Load],
    start: Instant,
    length: f64,
    mut reservation: Option<Reservation>,
    rng: &mut Rng,
) {
    let mut waiting = BinaryHeap::new();
    let mut noise = vec![1.0; loads.len()];
    for second in 0..length as u64 {
        let time = second as f64;
        if let Some(due) = reservation.take_if(|reservation| reservation.at <= time) {
            loads[due.load].function.reserve(due.slots);
        }
        for (index, load) in loads.iter().enumerate() {
            if second % 60 == 0 {
                noise[index] = uniform(rng, 0.85, 1.15);
            }
            let rate = load.rate * noise[index] * (1.0 + load.anomaly.rate * load.level(time));
            for arrival in poisson_arrivals(time, rate, rng) {
                let at = Duration::from_secs_f64(arrival);
                waiting.push(Reverse(Attempt { at, load: index, ..Attempt::default() }));
            }
        }
        while let Some(&Reverse(next)) = waiting.peek()
            && next.at.as_secs() <= second
        {
            waiting.pop();
            let room = MAX_WAITING.saturating_sub(waiting.len());
            let follow_ups = next.run(&loads[next.load], start, rng);
            waiting.extend(follow_ups.into_iter().take(room).map(Reverse));
        }
    }
}

/// The times at which requests arrive in the second that begins at `time`.
fn poisson_arrivals(time: f64, rate: f64, rng: &mut Rng) -> impl Iterator<Item = f64> {
    let next = move |last: &f64| Some(last - (1.0 - rng.f64()).ln() / rate);
    std::iter::successors(Some(time), next).skip(1).take_while(move |at| *at < time + 1.0)
}

impl Attempt {
    /// Makes the attempt, and returns those that follow from it.
    fn run(self, load: &Load, start: Instant, rng: &mut Rng) -> Vec<Self> {
        let level = load.level(self.at.as_secs_f64());
        let now = start + self.at;
        let anomaly = load.anomaly;
        let later = |seconds: f64| self.at + Duration::from_secs_f64(seconds);
        if anomaly.is_traced && self.depth >= MAX_DEPTH {
            load.function.record(now, |minute| minute.loops_stopped += 1);
            return Vec::new();
        }
        if load.is_async && self.throttles + self.failures == 0 {
            load.function.record(now, |minute| minute.async_events += 1);
        }
        let mean_seconds = load.seconds * (1.0 + anomaly.seconds * level);
        let spread = 0.2 + 2.4 * rng.f64().powi(2);
        let seconds = (mean_seconds * spread).min(1800.0);
        let fails = rng.f64() < load.error_rate + anomaly.error_rate * level;
        let execute = || {
            let execution = if fails { Execution::fails("", "") } else { Execution::returns("") };
            execution.after(Duration::from_secs_f64(seconds))
        };
        let invocation =
            if load.is_async { InvocationType::Event } else { InvocationType::Synchronous };
        match load.function.start(now, invocation, execute) {
            Err(_) if load.is_async || (load.retries && self.throttles < 2) => {
                let backoff = f64::from(1 << self.throttles.min(8)) * uniform(rng, 0.5, 1.0);
                vec![Self { at: later(backoff), throttles: self.throttles + 1, ..self }]
            }
            Ok(_) if fails && load.is_async && self.failures < 2 => {
                let failures = self.failures + 1;
                vec![Self { at: later(seconds + 60.0 * f64::from(failures)), failures, ..self }]
            }
            Ok(_) if !fails => {
                let child = Self {
                    at: later(seconds),
                    load: self.load,
                    depth: self.depth + 1,
                    ..Self::default()
                };
                // Adding a random fraction rounds the fan-out up or down without bias.
                let children = (anomaly.fan_out * level + rng.f64()) as usize;
                vec![child; children]
            }
            _ => Vec::new(),
        }
    }
}
