//! Puts together the explanation of one episode: its wall, suspects, victims and remedies.

use std::ops::Range;

use super::episode_metrics::EpisodeMetrics;
use super::wall::{self, WallHit};
use super::{episodes, suspects};
use crate::diagnose::limits::Limits;
use crate::diagnose::report::{Episode, Wall};
use crate::diagnose::series::{sum, value_at};
use crate::diagnose::window::{Usage, Window};

/// The evidence gives the throttles of this many functions.
const MAX_THROTTLED_LISTED: usize = 5;

impl Window {
    /// Explains what began in the period at `index`.
    pub fn explain(self, index: usize, limits: &Limits) -> Episode {
        let region = &self.region;
        let index = index.min(self.len());
        let containing =
            |runs: Vec<Range<usize>>| runs.into_iter().find(|run| run.contains(&index));
        let throttling = containing(episodes::throttling(region));
        let surge = containing(episodes::error_surges(region));
        let end = throttling.as_ref().or(surge.as_ref()).map_or(index + 1, |run| run.end);
        let is_in_use =
            |n: &usize| value_at(&region.concurrency, *n) + value_at(&region.invocations, *n) > 0.0;
        let is_affected = |n: &usize| throttling.is_none() || value_at(&region.throttles, *n) > 0.0;
        let metrics = EpisodeMetrics {
            window: &self,
            limits,
            before: (0..index).filter(is_in_use).collect(),
            during: (index..end).filter(is_affected).collect(),
        };

        let hit = if throttling.is_some() {
            Some(wall::most_hit(&metrics))
        } else if wall::is_quota_reached(&metrics) {
            Some(WallHit::new(Wall::AccountQuota, wall::quota_evidence(&metrics)))
        } else if surge.is_some() && !region.throttles.is_empty() {
            let errors = sum(&region.errors, &metrics.during);
            let evidence = format!("Lambda throttled nothing, and there were {errors:.0} errors.");
            Some(WallHit::new(Wall::InsideTheCode, vec![evidence]))
        } else {
            None
        };
        let wall = hit.as_ref().map(|hit| hit.wall);
        let suspects = match &hit {
            Some(hit) => suspects::find(&metrics, hit, self.time(index)),
            None => Vec::new(),
        };
        let throttled = metrics.throttled();
        let mut evidence = hit.map(|hit| hit.evidence).unwrap_or_default();
        for function in throttled.iter().take(MAX_THROTTLED_LISTED) {
            evidence.push(throttle_evidence(function.name, function.usage, &metrics.during));
        }

        let is_not_suspect =
            |name: &&String| suspects.iter().all(|suspect| suspect.function != **name);
        let victims: Vec<_> = throttled
            .iter()
            .map(|function| function.name)
            .filter(is_not_suspect)
            .cloned()
            .collect();
        let is_large = |usage: &Usage| {
            let baseline = metrics.baseline(&usage.concurrency);
            limits.quota.is_some_and(|quota| baseline >= f64::from(quota) / 10.0)
        };
        let large = self.functions.iter().filter(|(_, usage)| is_large(usage));
        let remedies = match wall {
            Some(wall) => metrics.remedies(wall, suspects.first(), &victims),
            None => Vec::new(),
        };
        Episode {
            at: self.time(index),
            until: self.time(end),
            throttles: sum(&region.throttles, &metrics.during) as u64,
            wall,
            evidence,
            always_large: large.map(|(name, _)| name).filter(is_not_suspect).cloned().collect(),
            remedies,
            victims,
            suspects,
            window: self,
        }
    }
}

fn throttle_evidence(name: &str, usage: &Usage, periods: &[usize]) -> String {
    let throttles = sum(&usage.throttles, periods);
    if usage.invocations.is_empty() {
        return format!("{name} had {throttles:.0} throttles.");
    }
    let percent = 100.0 * throttles / (throttles + sum(&usage.invocations, periods));
    format!("{name} had {throttles:.0} throttles, {percent:.0}% of its requests.")
}
