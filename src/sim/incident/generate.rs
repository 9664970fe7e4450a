//! Turns a seed into an incident: the functions, their loads, and what goes wrong.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_smithy_async::time::TimeSource;
use fastrand::Rng;

use super::load::{Anomaly, Load, uniform};
use super::traffic::{self, Reservation};
use crate::clock::now;
use crate::diagnose::{Cause, Wall};
use crate::sim::account::Aws;

/// Every incident's clock starts at 09:30 UTC on 5 January 2026.
const START_TIME: Duration = Duration::from_secs(1_767_605_400);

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
const SCENARIOS: [Option<(Wall, Cause)>; 14] = [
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

impl Incident {
    /// Plays the incident of this seed. Run it in [paused time](crate::sim::run), or it takes an hour.
    pub async fn run(seed: u64) -> Self {
        let aws = Aws::starting_at(UNIX_EPOCH + START_TIME);
        let rng = &mut Rng::with_seed(seed);
        let scenario = SCENARIOS[(seed % SCENARIOS.len() as u64) as usize];
        let start = now();
        let from = uniform(rng, 1900.0, 2300.0);
        let (quota, mut loads) = usual_loads(&aws, scenario.map(|(wall, _)| wall), rng);

        // A small function has a harmless burst at about the same time.
        let usual: f64 = loads.iter().map(Load::concurrency).sum();
        let chosen = rng.usize(..loads.len());
        let decoy = (chosen + rng.usize(1..loads.len())) % loads.len();
        let burst = uniform(rng, 0.0, 0.04) * f64::from(quota) / loads[decoy].concurrency();
        loads[decoy].anomaly = Anomaly {
            from: from + uniform(rng, -600.0, 120.0),
            rate: burst.min(3.0),
            ..Anomaly::default()
        };

        let culprit = scenario.map(|(wall, cause)| {
            loads[chosen].add_anomaly(wall, cause, from, f64::from(quota) - usual, rng);
            Culprit { function: loads[chosen].function.name().into(), wall, cause }
        });
        let mut idle_reservation = None;
        if scenario == Some((Wall::AccountQuota, Cause::IdleReservation)) {
            let others_need = usual - loads[chosen].concurrency();
            let left_for_others = others_need * uniform(rng, 0.5, 0.9);
            let slots = (f64::from(quota) - left_for_others) as u32;
            idle_reservation = Some(Reservation { at: from, load: chosen, slots });
        }
        let length = from + uniform(rng, 900.0, 1100.0);
        traffic::run(&loads, start, length, idle_reservation, rng);
        tokio::time::sleep(Duration::from_secs_f64(length + 60.0)).await;
        Self { end: aws.0.clock.now(), aws, culprit }
    }
}

/// Functions of very different sizes, which between them use about half of the quota.
fn usual_loads(aws: &Aws, wall: Option<Wall>, rng: &mut Rng) -> (u32, Vec<Load>) {
    let quota = [400, 500, 1000][rng.usize(..3)];
    aws.account_limit(if wall == Some(Wall::ScalingRate) { 20 * quota.max(1000) } else { quota });
    let mut names = NAMES;
    rng.shuffle(&mut names);
    let weights: Vec<_> =
        (0..rng.usize(4..=NAMES.len())).map(|_| uniform(rng, 0.0, 3.0).exp()).collect();
    let scale = f64::from(quota) * uniform(rng, 0.35, 0.55) / weights.iter().sum::<f64>();
    let load = |(name, weight): (&&str, &f64)| {
        let seconds = uniform(rng, 8.0, 30.0);
        let error_rate = rng.f64().powi(3) * 0.04;
        let function = aws.function(name);
        let rate = weight * scale / seconds;
        Load {
            function,
            rate,
            seconds,
            error_rate,
            is_async: rng.bool(),
            retries: rng.bool(),
            anomaly: Anomaly::default(),
        }
    };
    (quota, names.iter().zip(&weights).map(load).collect())
}
