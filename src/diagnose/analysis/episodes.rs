//! Finds the moments worth a closer look in a region's metrics.

use std::ops::Range;

use crate::diagnose::series::median;
use crate::diagnose::window::Usage;

/// Throttles with no more than this many quiet periods between them are one episode.
const MAX_QUIET_PERIODS: usize = 5;

/// Only this many periods at the start of an episode are analysed.
pub(in crate::diagnose) const MAX_ANALYSED_PERIODS: usize = 15;

/// Errors surge when a period has this many, and this multiple of the usual count and share.
const MIN_ERRORS: f64 = 20.0;
const SURGE: f64 = 4.0;

/// The episodes of throttling, worst first.
pub(in crate::diagnose) fn throttling(region: &Usage) -> Vec<Range<usize>> {
    let throttles = &region.throttles;
    let mut episodes = Vec::new();
    for run in runs(0..throttles.len(), |index| throttles[index] > 0.0) {
        // A function that is always throttled a little must not hide an incident.
        let usual = median(throttles[run.clone()].iter().copied().filter(|count| *count > 0.0));
        let surges = runs(run.clone(), |index| throttles[index] >= SURGE * SURGE * usual);
        let mut bounds = vec![run.start];
        for surge in surges.iter().filter(|surge| surge.start >= run.start + MAX_ANALYSED_PERIODS) {
            bounds.extend([surge.start, surge.end]);
        }
        bounds.push(run.end);
        for &[start, end] in bounds.array_windows() {
            episodes.extend(runs(start..end, |index| throttles[index] > 0.0));
        }
    }
    worst_first(episodes, throttles)
}

/// The surges of errors, worst first.
pub(in crate::diagnose) fn error_surges(region: &Usage) -> Vec<Range<usize>> {
    let Usage { errors, invocations, .. } = region;
    let busy = || errors.iter().zip(invocations).filter(|(_, calls)| **calls > 0.0);
    let count = median(busy().map(|(n, _)| *n));
    let share = median(busy().map(|(n, calls)| n / calls));
    let surges = runs(0..errors.len(), |index| {
        let calls = invocations.get(index).copied().unwrap_or(f64::INFINITY);
        errors[index] >= MIN_ERRORS.max(SURGE * count).max(SURGE * share * calls)
    });
    worst_first(surges, errors)
}

/// The first period with the most concurrency, if there was any.
pub(in crate::diagnose) fn peak(region: &Usage) -> Option<usize> {
    let highest = region.concurrency.iter().copied().fold(0.0, f64::max);
    region.concurrency.iter().position(|value| *value == highest && highest > 0.0)
}

/// The stretches of periods for which `is_in` holds, joined across short gaps.
fn runs(within: Range<usize>, is_in: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for index in within.filter(|index| is_in(*index)) {
        match runs.last_mut() {
            Some(run) if index - run.end <= MAX_QUIET_PERIODS => run.end = index + 1,
            _ => runs.push(index..index + 1),
        }
    }
    runs
}

fn worst_first(mut runs: Vec<Range<usize>>, series: &[f64]) -> Vec<Range<usize>> {
    runs.sort_by_cached_key(
        |run| std::cmp::Reverse(series[run.clone()].iter().sum::<f64>() as u64),
    );
    runs
}
