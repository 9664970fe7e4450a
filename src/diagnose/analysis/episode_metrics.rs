//! Measures a window's metrics during an episode, against the time before it.

use crate::diagnose::limits::Limits;
use crate::diagnose::series::{max, mean, median, sum, values_at};
use crate::diagnose::window::{Usage, Window};

/// A figure has risen if it is this multiple of its baseline.
pub(super) const MIN_RISE: f64 = 1.3;

/// A window, with its periods divided into those of an episode and those before it.
pub(super) struct EpisodeMetrics<'a> {
    pub window: &'a Window,
    pub limits: &'a Limits,
    /// The periods before the episode in which the region was in use.
    pub before: Vec<usize>,
    /// The periods of the episode.
    pub during: Vec<usize>,
}

/// A function, and the figure that it was ranked by.
pub(super) struct Ranked<'a> {
    pub name: &'a String,
    pub usage: &'a Usage,
    pub score: f64,
}

/// A function's reserved concurrency, and the most of it that was in use in the window.
pub(super) struct Reservation<'a> {
    pub function: &'a String,
    pub reserved: f64,
    pub used: f64,
}

impl Reservation<'_> {
    pub fn unused(&self) -> f64 {
        self.reserved - self.used
    }
}

impl<'a> EpisodeMetrics<'a> {
    /// The median before the episode.
    pub fn baseline(&self, series: &[f64]) -> f64 {
        median(values_at(series, &self.before))
    }

    /// How far the mean during the episode is above the baseline.
    pub fn growth(&self, series: &[f64]) -> f64 {
        mean(series, &self.during) - self.baseline(series)
    }

    /// The mean duration of the invocations during the episode.
    pub fn mean_duration_ms(&self, usage: &Usage) -> f64 {
        let durations = values_at(&usage.duration_ms, &self.during);
        let counts = values_at(&usage.invocations, &self.during);
        let total: f64 = durations.zip(counts).map(|(ms, count)| ms * count).sum();
        total / sum(&usage.invocations, &self.during).max(1.0)
    }

    /// Invocations a second, in the episode's busiest period.
    pub fn peak_rate(&self, usage: &Usage) -> f64 {
        max(&usage.invocations, &self.during) / self.window.period.as_secs_f64()
    }

    /// What counts against the quota: unreserved concurrency in use, and all reservations.
    pub fn claimed(&self) -> f64 {
        let region = &self.window.region;
        max(&region.claimed, &self.during).max(max(&region.concurrency, &self.during))
    }

    /// The functions for which `score` is above zero, highest first.
    pub fn ranked(&self, score: impl Fn(&str, &Usage) -> f64) -> Vec<Ranked<'a>> {
        let functions = self.window.functions.iter();
        let scored =
            functions.map(|(name, usage)| Ranked { name, usage, score: score(name, usage) });
        let mut ranked: Vec<_> = scored.filter(|function| function.score > 0.0).collect();
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
        ranked
    }

    /// The functions that were throttled, ranked by their throttles.
    pub fn throttled(&self) -> Vec<Ranked<'a>> {
        self.ranked(|_, usage| sum(&usage.throttles, &self.during))
    }

    /// The reservation with the most unused, if that is a tenth of what is claimed.
    pub fn idlest_reservation(&self) -> Option<Reservation<'a>> {
        let all_periods: Vec<_> = (0..self.window.len()).collect();
        let reservations = self.limits.reserved.iter().filter_map(|(function, slots)| {
            let used = match self.window.functions.get(function) {
                // Its concurrency could not be read.
                Some(usage) if usage.concurrency.is_empty() => return None,
                Some(usage) => max(&usage.concurrency, &all_periods),
                None => 0.0,
            };
            Some(Reservation { function, reserved: f64::from((*slots)?), used })
        });
        let idlest = reservations.max_by(|a, b| a.unused().total_cmp(&b.unused()))?;
        (idlest.unused() >= self.claimed() / 10.0).then_some(idlest)
    }
}
