//! Accounts in which something goes wrong. Only the load is made up: the Lambda model gives the metrics.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use aws_smithy_async::time::TimeSource;
use fastrand::Rng;

use super::{Aws, Execution, Function};
use crate::diagnose::{Cause, Wall};
use crate::guard::now;

/// Every incident's account opens at 09:30 UTC on 5 January 2026.
const OPENING: Duration = Duration::from_secs(1_767_605_400);

/// Lambda drops an event that has been through this many invocations.
const MAX_DEPTH: u32 = 16;

const NAMES: [&str; 10] = [
    "checkout",
    "search",
    "thumbnails",
    "reports",
    "auth",
    "ingest",
    "billing",
    "emails",
    "exports",
    "webhooks",
];

/// What can go wrong. An incident's seed chooses in turn, and the last two are healthy.
const PLOTS: [Option<(Wall, Cause)>; 14] = [
    Some((Wall::AccountQuota, Cause::LongerDuration)),
    Some((Wall::AccountQuota, Cause::MoreInvocations)),
    Some((Wall::AccountQuota, Cause::Errors)),
    Some((Wall::AccountQuota, Cause::RecursiveLoop)),
    Some((Wall::AccountQuota, Cause::IdleReservation)),
    Some((Wall::ReservedConcurrency, Cause::LongerDuration)),
    Some((Wall::ReservedConcurrency, Cause::MoreInvocations)),
    Some((Wall::ReservedConcurrency, Cause::Errors)),
    Some((Wall::ReservedConcurrency, Cause::RecursiveLoop)),
    Some((Wall::RequestRate, Cause::MoreInvocations)),
    Some((Wall::ScalingRate, Cause::MoreInvocations)),
    Some((Wall::InsideTheCode, Cause::Errors)),
    None,
    None,
];

/// A simulated account after about an hour of noisy load, in which one function may have misbehaved.
#[derive(Debug)]
#[non_exhaustive]
pub struct Incident {
    /// The account, whose CloudWatch has the hour's metrics.
    pub aws: Aws,
    /// The time at its end.
    pub end: SystemTime,
    /// What was done to it. `None` for a healthy account.
    pub culprit: Option<Culprit>,
}

/// The truth about an [`Incident`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// The function that misbehaved.
    pub function: String,
    /// The limit that it was driven into.
    pub wall: Wall,
    /// How.
    pub cause: Cause,
}

/// The load on one function. Times are in seconds from the opening.
struct Load {
    function: Function,
    rate: f64,
    seconds: f64,
    failing: f64,
    is_async: bool,
    /// Whether a synchronous caller retries a throttle twice, as the SDKs do.
    retries: bool,
    trouble: Trouble,
}

/// How a load changes. Each figure is what the trouble adds at its height.
#[derive(Clone, Copy, Default)]
struct Trouble {
    from: f64,
    ramp: f64,
    rate: f64,
    seconds: f64,
    failing: f64,
    /// The events that each invocation sets off, and whether Lambda can follow their chain.
    offspring: f64,
    is_traced: bool,
}

/// One try at running an event.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Try {
    at: Duration,
    load: usize,
    throttles: u32,
    failures: u32,
    depth: u32,
}

impl Incident {
    /// Plays the incident of this seed. Run it in [paused time](super::run), or it takes an hour.
    pub async fn run(seed: u64) -> Self {
        let aws = Aws::opened_at(UNIX_EPOCH + OPENING);
        let rng = &mut Rng::with_seed(seed);
        let plot = PLOTS[(seed % PLOTS.len() as u64) as usize];
        let opening = now();
        let from = between(rng, 1900.0, 2300.0);
        let (quota, mut loads) = usual_loads(&aws, plot.map(|(wall, _)| wall), rng);

        // A small function has a harmless burst at about the same time.
        let usual: f64 = loads.iter().map(Load::concurrency).sum();
        let chosen = rng.usize(..loads.len());
        let decoy = (chosen + rng.usize(1..loads.len())) % loads.len();
        let burst = between(rng, 0.0, 0.04) * f64::from(quota) / loads[decoy].concurrency();
        loads[decoy].trouble = Trouble {
            from: from + between(rng, -600.0, 120.0),
            rate: burst.min(3.0),
            ..Trouble::default()
        };

        let culprit = plot.map(|(wall, cause)| {
            loads[chosen].upset(wall, cause, from, f64::from(quota) - usual, rng);
            Culprit { function: loads[chosen].function.name().into(), wall, cause }
        });
        let seizure = (plot == PLOTS[4]).then(|| {
            (
                chosen,
                f64::from(quota) - (usual - loads[chosen].concurrency()) * between(rng, 0.5, 0.9),
            )
        });
        let length = from + between(rng, 900.0, 1100.0);
        play(&loads, opening, length, seizure.map(|(load, slots)| (from, load, slots as u32)), rng);
        tokio::time::sleep(Duration::from_secs_f64(length + 60.0)).await;
        Self { end: aws.0.clock.now(), aws, culprit }
    }
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * rng.f64()
}

/// Functions of very different sizes, which between them use about half of the quota.
fn usual_loads(aws: &Aws, wall: Option<Wall>, rng: &mut Rng) -> (u32, Vec<Load>) {
    let quota = [400, 500, 1000][rng.usize(..3)];
    aws.account_limit(if wall == Some(Wall::ScalingRate) { 20 * quota.max(1000) } else { quota });
    let mut names = NAMES;
    rng.shuffle(&mut names);
    let weights: Vec<_> =
        (0..rng.usize(4..=NAMES.len())).map(|_| between(rng, 0.0, 3.0).exp()).collect();
    let scale = f64::from(quota) * between(rng, 0.35, 0.55) / weights.iter().sum::<f64>();
    let load = |(name, weight): (&&str, &f64)| {
        let seconds = between(rng, 8.0, 30.0);
        let failing = rng.f64().powi(3) * 0.04;
        let function = aws.function(name);
        let rate = weight * scale / seconds;
        Load {
            function,
            rate,
            seconds,
            failing,
            is_async: rng.bool(),
            retries: rng.bool(),
            trouble: Trouble::default(),
        }
    };
    (quota, names.iter().zip(&weights).map(load).collect())
}

impl Load {
    fn concurrency(&self) -> f64 {
        self.rate * self.seconds
    }

    /// Sets up trouble that is big enough to reach `wall`. The account has `room` to spare.
    fn upset(&mut self, wall: Wall, cause: Cause, from: f64, mut room: f64, rng: &mut Rng) {
        self.trouble =
            Trouble { from, ramp: between(rng, -120.0, 360.0).max(0.0), ..Trouble::default() };
        match (wall, cause) {
            // Retries triple a load at most, so only a large one fills a quota with them.
            (Wall::AccountQuota, Cause::Errors) => {
                let more = (room * 0.5 - self.concurrency()).max(0.0) * 0.75;
                self.rate += more / self.seconds;
            }
            (Wall::ReservedConcurrency, _) => {
                self.rate = between(rng, 30.0, 60.0) / self.seconds;
                room = self.concurrency() * between(rng, 1.0, 1.3);
                self.function.reserve((self.concurrency() + room) as u32);
            }
            (Wall::RequestRate, _) => {
                self.rate = between(rng, 4.0, 8.0);
                self.seconds = between(rng, 0.005, 0.04);
                self.is_async = false;
                self.function.reserve(rng.u32(4..6));
            }
            (Wall::InsideTheCode, _) => self.rate = self.rate.max(between(rng, 2.0, 4.0)),
            _ => {}
        }
        let enough = between(rng, 1.2, 2.5) * room / self.concurrency();
        let trouble = &mut self.trouble;
        match (wall, cause) {
            (Wall::RequestRate, _) => trouble.rate = between(rng, 60.0, 90.0) / self.rate,
            (Wall::ScalingRate, _) => {
                (trouble.ramp, trouble.rate, self.is_async) =
                    (0.0, between(rng, 300.0, 450.0) / self.rate, false)
            }
            (Wall::InsideTheCode, _) => {
                (trouble.failing, trouble.seconds, self.is_async) =
                    (between(rng, 0.5, 0.9), between(rng, 0.0, 0.2), false)
            }
            (_, Cause::MoreInvocations) => trouble.rate = enough,
            (_, Cause::LongerDuration) => {
                (trouble.seconds, trouble.failing) = (enough, between(rng, -0.5, 0.4).max(0.0))
            }
            (_, Cause::Errors) => (trouble.failing, self.is_async) = (between(rng, 0.9, 1.0), true),
            (_, Cause::RecursiveLoop) => {
                // About twice as many in each minute.
                trouble.ramp = 0.0;
                trouble.is_traced = rng.bool();
                self.is_async = true;
                trouble.offspring = between(rng, 1.5, 2.5).powf(self.seconds / 60.0);
            }
            _ => {}
        }
        if wall == Wall::ScalingRate {
            self.seconds = self.seconds.max(20.0);
        }
    }

    /// How much of the trouble has set in, from 0 to 1.
    fn level(&self, time: f64) -> f64 {
        let Trouble { from, ramp, rate, .. } = self.trouble;
        // The greatest bursts are short.
        let is_over = rate * self.rate > 150.0 && time > from + 90.0;
        if time < from || is_over { 0.0 } else { ((time - from) / ramp.max(1e-9)).min(1.0) }
    }
}

/// Runs the loads. `seizure` gives a load's function a reservation at some time.
fn play(
    loads: &[Load],
    opening: Instant,
    length: f64,
    mut seizure: Option<(f64, usize, u32)>,
    rng: &mut Rng,
) {
    /// A loop would fill any memory.
    const MAX_WAITING: usize = 5000;

    let mut tries = BinaryHeap::new();
    let mut moods = vec![1.0; loads.len()];
    for second in 0..length as u64 {
        let time = second as f64;
        if let Some((_, load, slots)) = seizure.take_if(|(at, ..)| *at <= time) {
            loads[load].function.reserve(slots);
        }
        for (n, load) in loads.iter().enumerate() {
            if second % 60 == 0 {
                moods[n] = between(rng, 0.85, 1.15);
            }
            let rate = load.rate * moods[n] * (1.0 + load.trouble.rate * load.level(time));
            let arrivals = std::iter::successors(Some(time), |last| {
                Some(last - (1.0 - rng.f64()).ln() / rate)
            });
            let arrivals = arrivals.skip(1).take_while(|at| *at < time + 1.0);
            tries.extend(arrivals.map(|at| {
                Reverse(Try { at: Duration::from_secs_f64(at), load: n, ..Try::default() })
            }));
        }
        while let Some(&Reverse(next)) = tries.peek().filter(|next| next.0.at.as_secs() <= second) {
            tries.pop();
            let room = MAX_WAITING.saturating_sub(tries.len());
            tries.extend(
                loads[next.load].attempt(next, opening, rng).into_iter().take(room).map(Reverse),
            );
        }
    }
}

impl Load {
    /// Makes one try, and returns those that follow from it.
    fn attempt(&self, this: Try, opening: Instant, rng: &mut Rng) -> Vec<Try> {
        let level = self.level(this.at.as_secs_f64());
        let now = opening + this.at;
        let trouble = self.trouble;
        let later = |seconds: f64| this.at + Duration::from_secs_f64(seconds);
        if trouble.is_traced && this.depth >= MAX_DEPTH {
            self.function.meter(now, |minute| minute.loops_stopped += 1);
            return Vec::new();
        }
        if self.is_async && this.throttles + this.failures == 0 {
            self.function.meter(now, |minute| minute.async_events += 1);
        }
        let seconds =
            (self.seconds * (1.0 + trouble.seconds * level) * (0.2 + 2.4 * rng.f64().powi(2)))
                .min(1800.0);
        let fails = rng.f64() < self.failing + trouble.failing * level;
        let execution = || {
            if fails { Execution::fails("", "") } else { Execution::returns("") }
                .after(Duration::from_secs_f64(seconds))
        };
        match self.function.start(now, !self.is_async, execution) {
            Err(_) if self.is_async || (self.retries && this.throttles < 2) => {
                let wait = f64::from(1 << this.throttles.min(8)) * between(rng, 0.5, 1.0);
                vec![Try { at: later(wait), throttles: this.throttles + 1, ..this }]
            }
            Ok(_) if fails && self.is_async && this.failures < 2 => {
                vec![Try {
                    at: later(seconds + 60.0 * f64::from(this.failures + 1)),
                    failures: this.failures + 1,
                    ..this
                }]
            }
            Ok(_) if !fails => {
                let child = Try {
                    at: later(seconds),
                    load: this.load,
                    depth: this.depth + 1,
                    ..Try::default()
                };
                vec![child; (trouble.offspring * level + rng.f64()) as usize]
            }
            _ => Vec::new(),
        }
    }
}
