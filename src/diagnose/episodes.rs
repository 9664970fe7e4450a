//! Finds the moments worth a closer look in a region's metrics.

use std::ops::Range;

use super::window::{Usage, median};

/// Throttles with no more than this many quiet periods between them are one episode.
const MAX_LULL: usize = 5;

/// An episode is judged by no more than its first periods.
pub(super) const JUDGED: usize = 15;

/// Errors surge when a period has this many, and this multiple of the usual count and share.
const MIN_ERRORS: f64 = 20.0;
const SURGE: f64 = 4.0;

/// The episodes of throttling, worst first.
pub(super) fn throttling(region: &Usage) -> Vec<Range<usize>> {
    let throttles = &region.throttles;
    let mut episodes = Vec::new();
    for run in runs(0..throttles.len(), |index| throttles[index] > 0.0) {
        // A function that is always throttled a little must not hide an incident.
        let usual = median(throttles[run.clone()].iter().copied().filter(|count| *count > 0.0));
        let surges = runs(run.clone(), |index| throttles[index] >= SURGE * SURGE * usual);
        let cuts = surges
            .iter()
            .filter(|surge| surge.start >= run.start + JUDGED)
            .flat_map(|surge| [surge.start, surge.end]);
        let cuts: Vec<_> = [run.start].into_iter().chain(cuts).chain([run.end]).collect();
        episodes.extend(
            cuts.windows(2)
                .flat_map(|piece| runs(piece[0]..piece[1], |index| throttles[index] > 0.0)),
        );
    }
    worst_first(episodes, throttles)
}

/// The surges of errors, worst first.
pub(super) fn error_surges(region: &Usage) -> Vec<Range<usize>> {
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
pub(super) fn peak(region: &Usage) -> Option<usize> {
    let most = region.concurrency.iter().copied().fold(0.0, f64::max);
    region.concurrency.iter().position(|value| *value == most && most > 0.0)
}

fn runs(within: Range<usize>, is_in: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for index in within.filter(|index| is_in(*index)) {
        match runs.last_mut() {
            Some(run) if index - run.end <= MAX_LULL => run.end = index + 1,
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
