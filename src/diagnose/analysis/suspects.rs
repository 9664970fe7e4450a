//! Decides which functions are to blame for an episode.

use std::time::SystemTime;

use super::cause::{self, CauseFinding};
use super::episode_metrics::{EpisodeMetrics, MIN_RISE, Ranked, Reservation};
use super::wall::WallHit;
use crate::diagnose::report::{Cause, Suspect, Wall};
use crate::diagnose::series::{max, mean};

/// The suspects of the episode that began `at`, most likely first.
pub(super) fn find(
    metrics: &EpisodeMetrics<'_>,
    hit: &WallHit<'_>,
    at: SystemTime,
) -> Vec<Suspect> {
    let limits = metrics.limits;
    let is_shared = hit.functions.first().is_none_or(|name| limits.reservation(name).is_none());
    let findings = match hit.wall {
        Wall::AccountQuota => for_quota(metrics),
        Wall::RequestRate if is_shared => {
            let grown = metrics.ranked(|_, usage| metrics.growth(&usage.invocations));
            with_causes(metrics, &main_contributors(grown, |_| true))
        }
        Wall::InsideTheCode => {
            let grown = metrics.ranked(|_, usage| metrics.growth(&usage.errors));
            let mut findings = with_causes(metrics, &main_contributors(grown, |_| true));
            for finding in &mut findings {
                finding.cause = Cause::Errors;
            }
            findings
        }
        // The limit is the function's own, so no other function is to blame.
        _ => {
            let find =
                |name: &&String| cause::find(metrics, name, &metrics.window.functions[*name]);
            hit.functions.iter().map(find).collect()
        }
    };
    let suspect = |CauseFinding { function, cause, evidence }| Suspect {
        function,
        region: limits.region.clone(),
        at,
        wall: hit.wall,
        cause,
        evidence,
    };
    findings.into_iter().map(suspect).collect()
}

/// An idle reservation and the unreserved functions that grew, or else the largest function.
fn for_quota(metrics: &EpisodeMetrics<'_>) -> Vec<CauseFinding> {
    let grown = metrics.ranked(|name, usage| match metrics.limits.reservation(name) {
        Some(_) => 0.0,
        None => metrics.growth(&usage.concurrency),
    });
    let has_spiked = |function: &Ranked<'_>| {
        let noise = (MIN_RISE - 1.0) * metrics.baseline(&function.usage.concurrency);
        function.score >= noise.max(metrics.claimed() / 20.0)
    };
    let spiked = main_contributors(grown, has_spiked);
    let mut findings = with_causes(metrics, &spiked);

    let largest_growth = spiked.first().map_or(0.0, |function| function.score);
    if let Some(idlest) = metrics.idlest_reservation()
        && idlest.unused() > 2.0 * largest_growth
    {
        let Reservation { function, reserved, used } = idlest;
        let evidence =
            format!("{reserved:.0} are reserved for it, and it ran at most {used:.0} at once");
        let cause = Cause::IdleReservation;
        findings.insert(0, CauseFinding { function: function.clone(), cause, evidence });
    }

    // No function that runs is to blame for a quota that is mostly held idle.
    let running = max(&metrics.window.region.concurrency, &metrics.during);
    if findings.is_empty() && running >= metrics.claimed() / 2.0 {
        let by_size = metrics.ranked(|_, usage| mean(&usage.concurrency, &metrics.during));
        if let Some(largest) = by_size.first() {
            findings.push(cause::find(metrics, largest.name, largest.usage));
        }
    }
    findings
}

/// Of the candidates, the one that grew most, and any others with a quarter of all growth.
fn main_contributors<'a>(
    mut grown: Vec<Ranked<'a>>,
    is_candidate: impl Fn(&Ranked<'a>) -> bool,
) -> Vec<Ranked<'a>> {
    let total: f64 = grown.iter().map(|function| function.score).sum();
    grown.retain(is_candidate);
    let largest = grown.first().map_or(0.0, |function| function.score);
    grown.retain(|function| function.score >= (total / 4.0).min(largest));
    grown
}

fn with_causes(metrics: &EpisodeMetrics<'_>, functions: &[Ranked<'_>]) -> Vec<CauseFinding> {
    functions.iter().map(|function| cause::find(metrics, function.name, function.usage)).collect()
}
