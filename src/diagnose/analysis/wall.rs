//! Decides which of Lambda's limits, the [`Wall`], an episode ran into.

use std::collections::BTreeMap;

use super::episode_metrics::EpisodeMetrics;
use crate::diagnose::report::Wall;
use crate::diagnose::series::{max, value_at};
use crate::diagnose::window::Usage;

/// A limit counts as reached at this share, since metrics are sampled.
const REACHED_SHARE: f64 = 0.95;

/// Requests a second for each unit of concurrency.
pub(super) const RATE_PER_SLOT: f64 = 10.0;

/// The environments that one function can gain at once.
const SCALING_BURST: f64 = 1000.0;

/// A limit that was reached.
pub(super) struct WallHit<'a> {
    pub wall: Wall,
    pub evidence: Vec<String>,
    /// The functions that it throttled, most throttled first.
    pub functions: Vec<&'a String>,
    throttles: f64,
}

impl WallHit<'_> {
    pub fn new(wall: Wall, evidence: Vec<String>) -> Self {
        Self { wall, evidence, functions: Vec::new(), throttles: 0.0 }
    }
}

/// The wall with the most throttles. Its evidence names any others.
pub(super) fn most_hit<'a>(metrics: &EpisodeMetrics<'a>) -> WallHit<'a> {
    let mut by_wall = BTreeMap::new();
    for function in metrics.throttled() {
        let own = wall_of(metrics, function.name, function.usage);
        let hit = by_wall.entry(own.wall).or_insert(own);
        hit.throttles += function.score;
        hit.functions.push(function.name);
    }
    let mut hits: Vec<_> = by_wall.into_values().collect();
    hits.sort_by(|a, b| a.throttles.total_cmp(&b.throttles));
    let Some(mut worst) = hits.pop() else {
        return wall_of(metrics, "the region", &Usage::default());
    };
    for WallHit { wall, functions, .. } in hits {
        worst.evidence.push(format!("{} was throttled by another wall: {wall}.", functions[0]));
    }
    worst
}

pub(super) fn is_quota_reached(metrics: &EpisodeMetrics<'_>) -> bool {
    metrics.limits.quota.is_some_and(|quota| metrics.claimed() >= REACHED_SHARE * f64::from(quota))
}

pub(super) fn quota_evidence(metrics: &EpisodeMetrics<'_>) -> Vec<String> {
    let claimed = metrics.claimed();
    let running = max(&metrics.window.region.concurrency, &metrics.during);
    let quota = metrics.limits.quota.unwrap_or(0);
    let mut evidence = vec![format!("{claimed:.0} of the quota of {quota} were claimed.")];
    if claimed > running {
        evidence.push(format!(
            "At most {running:.0} were running. The rest was reserved or provisioned, and idle."
        ));
    }
    evidence
}

/// The wall that throttled one function.
fn wall_of<'a>(metrics: &EpisodeMetrics<'a>, name: &str, usage: &Usage) -> WallHit<'a> {
    let reserved = metrics.limits.reservation(name);
    let limit = reserved.or(metrics.limits.quota);
    let duration = metrics.mean_duration_ms(usage);

    // A function with a reservation has a request rate of its own. The others share the region's.
    let rate_owner = if reserved.is_some() { name } else { "The region" };
    let rate = metrics.peak_rate(if reserved.is_some() { usage } else { &metrics.window.region });
    let max_rate = limit.map_or(f64::INFINITY, f64::from) * RATE_PER_SLOT;
    let request_rate = || {
        let evidence = format!(
            "{rate_owner} ran {rate:.0} invocations a second, where {max_rate:.0} are allowed. Those of {name} took {duration:.0} ms."
        );
        WallHit::new(Wall::RequestRate, vec![evidence])
    };
    if rate > 0.0 && rate >= 0.9 * max_rate {
        return request_rate();
    }

    let peak = max(&usage.concurrency, &metrics.during);
    if let Some(limit) = reserved
        && peak >= (REACHED_SHARE * f64::from(limit)).round()
    {
        let evidence = format!("{name} ran {peak:.0} at once, and {limit} are reserved for it.");
        return WallHit::new(Wall::ReservedConcurrency, vec![evidence]);
    }
    if reserved.is_none() && is_quota_reached(metrics) {
        return WallHit::new(Wall::AccountQuota, quota_evidence(metrics));
    }

    let rise = |&period: &usize| {
        let previous = period.checked_sub(1).map_or(0.0, |n| value_at(&usage.concurrency, n));
        value_at(&usage.concurrency, period) - previous
    };
    let steepest = metrics.during.iter().map(rise).fold(0.0, f64::max);
    if limit.is_some() && steepest >= 0.9 * SCALING_BURST {
        let evidence = format!(
            "{name} gained {steepest:.0} environments in one period, and reached no other limit."
        );
        return WallHit::new(Wall::ScalingRate, vec![evidence]);
    }

    // Calls this short reach the rate before the concurrency, in a burst that a period's sum hides.
    if reserved.is_some() && duration > 0.0 && duration < 1000.0 / RATE_PER_SLOT {
        return request_rate();
    }
    let evidence = "No limit that is known was reached. Settings are read as they are now, and may have changed since.";
    WallHit::new(Wall::Unknown, vec![evidence.into()])
}
