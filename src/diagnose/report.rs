//! The result of a diagnosis of throttling.

use std::time::SystemTime;

use serde::Serialize;

use super::limits::Limits;
use super::window::Window;

/// The diagnosis of one region. It prints as a report for a terminal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The verdict in a word.
    pub status: Status,
    /// The region and its settings, as they are now.
    pub limits: Limits,
    /// The region's metrics over the whole span.
    #[serde(skip)]
    pub overview: Window,
    /// Where the span begins.
    #[serde(with = "humantime_serde")]
    pub since: SystemTime,
    /// Where it ends.
    #[serde(with = "humantime_serde")]
    pub until: SystemTime,
    /// How many episodes of throttling it has.
    pub episodes_found: usize,
    /// The worst of them, worst first, and then the peak of concurrency if it is in none of those.
    pub episodes: Vec<Episode>,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
    /// The `GetMetricData` requests that were made.
    pub requests: u32,
    /// The metrics that they asked for, which is what CloudWatch bills.
    pub metrics: u32,
}

/// A region's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The data is complete, and shows nothing wrong.
    Healthy,
    /// There is at least one finding.
    Findings,
    /// There is no finding, but data is missing.
    Unknown,
}

/// One stretch of throttling or errors, or the peak of concurrency.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[doc(alias = "incident")]
pub struct Episode {
    /// When it began.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// When it ended.
    #[serde(with = "humantime_serde")]
    pub until: SystemTime,
    /// The region's throttles between the two.
    pub throttles: u64,
    /// What was hit. `None` for a peak that hit nothing.
    pub wall: Option<Wall>,
    /// How that is known.
    pub evidence: Vec<String>,
    /// The functions that caused it, most likely first.
    pub suspects: Vec<Suspect>,
    /// Functions that were throttled through no change of their own.
    pub victims: Vec<String>,
    /// Functions that hold much of the quota, as they did before.
    pub always_large: Vec<String>,
    /// What to change, best first.
    pub remedies: Vec<Remedy>,
    /// The metrics around it.
    pub window: Window,
}

/// The limit that an episode ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[doc(alias("limit", "bottleneck"))]
pub enum Wall {
    /// The concurrency that all functions of the region share.
    AccountQuota,
    /// A function's own reserved concurrency.
    ReservedConcurrency,
    /// Ten requests a second for each unit of either.
    RequestRate,
    /// A function gains at most 1,000 environments in 10 s.
    ScalingRate,
    /// Lambda throttled nothing, but errors surged. Any throttling was by an API that the code calls.
    InsideTheCode,
    /// The data does not say.
    Unknown,
}

/// Why a function needed more than there was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// It was called more often.
    MoreInvocations,
    /// It ran for longer, as when a downstream service is sick.
    LongerDuration,
    /// It failed, and was retried.
    Errors,
    /// It set itself off.
    RecursiveLoop,
    /// Its reservation keeps concurrency from the others, and it does not use it.
    IdleReservation,
    /// Nothing changed: its usual load is too close to the limit.
    SteadyLoad,
    /// The data does not say.
    Unknown,
}

/// A function that is blamed for an episode.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suspect {
    /// Its name.
    pub function: String,
    /// Its region.
    pub region: String,
    /// When the episode began.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// What was hit.
    pub wall: Wall,
    /// Why.
    pub cause: Cause,
    /// The figures that say so.
    pub evidence: String,
}

/// One thing to change.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
#[doc(alias = "remediation")]
pub struct Remedy {
    /// What, and why.
    pub advice: String,
    /// The command for a POSIX shell. A word in capitals is for the reader to fill in.
    pub command: String,
}

impl Report {
    /// The suspects of all episodes, most likely first.
    pub fn suspects(&self) -> Vec<&Suspect> {
        self.episodes.iter().flat_map(|episode| &episode.suspects).collect()
    }

    /// What the run cost in US dollars, at $0.01 for 1,000 metrics.
    pub fn cost(&self) -> f64 {
        f64::from(self.metrics) * 0.01 / 1000.0
    }
}
