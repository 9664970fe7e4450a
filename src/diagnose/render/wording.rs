//! The sentences and tables of a report, which the terminal and the page share.

use std::fmt;

use super::escape::terminal_safe;
use super::time::{date_and_time, time_of_day};
use crate::diagnose::report::{Cause, Episode, Report, Status, Wall};
use crate::diagnose::series::{max, sum};
use crate::diagnose::window::Usage;

/// A table shows this many periods before an episode.
const LEAD_UP: usize = 6;

/// A list names this many functions.
pub(super) const MAX_FUNCTIONS: usize = 8;

/// A table's rows begin with a function and a metric.
pub(super) const LABEL_COLUMNS: usize = 2;

impl fmt::Display for Wall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AccountQuota => "the account's quota",
            Self::ReservedConcurrency => "the function's reserved concurrency",
            Self::RequestRate => "the request rate",
            Self::ScalingRate => "the scaling rate",
            Self::InsideTheCode => {
                "none of Lambda's; any throttling was by an API that the code calls"
            }
            Self::Unknown => "unknown",
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MoreInvocations => "more invocations",
            Self::LongerDuration => "longer duration, as from a sick downstream",
            Self::Errors => "a surge of errors",
            Self::RecursiveLoop => "a recursive loop",
            Self::IdleReservation => "an idle reservation",
            Self::SteadyLoad => "its usual load, which is too close to the limit",
            Self::Unknown => "reason unknown",
        })
    }
}

impl Report {
    pub(super) fn title(&self) -> String {
        let quota = self.limits.quota.map_or("unknown".into(), |quota| quota.to_string());
        format!(
            "{}, {} to {} UTC, quota {quota}",
            self.limits.region,
            date_and_time(self.since),
            date_and_time(self.until)
        )
    }

    pub(super) fn summary(&self) -> String {
        const ELSEWHERE: &str = "If you saw throttling errors, they came from an API that your code calls: search the function's logs.";
        let shown = self.episodes.iter().filter(|episode| episode.throttles > 0).count();
        match (self.status, self.episodes_found) {
            (Status::Unknown, _) => "Unknown: the data is incomplete.".into(),
            (Status::Healthy, _) => format!("Healthy: Lambda throttled nothing. {ELSEWHERE}"),
            (_, 0) => "No throttles were seen, but see below.".into(),
            (_, 1) => "1 episode of throttling.".into(),
            (_, found) if found > shown => {
                format!("{found} episodes of throttling. These are the worst {shown}.")
            }
            (_, found) => format!("{found} episodes of throttling, worst first."),
        }
    }

    pub(super) fn cost_summary(&self) -> String {
        format!(
            "This run made {} GetMetricData requests for {} metrics, which cost about ${:.4}.",
            self.requests,
            self.metrics,
            self.cost()
        )
    }
}

impl Episode {
    /// The period of the window in which the episode begins.
    fn first_period(&self) -> usize {
        (0..self.window.len()).find(|index| self.window.time(*index) >= self.at).unwrap_or(0)
    }

    pub(super) fn title(&self) -> String {
        let at = date_and_time(self.at);
        let peak = max(&self.window.region.concurrency, &[self.first_period()]);
        match self.wall {
            _ if self.throttles > 0 => {
                format!("{at} to {}: {} throttles", time_of_day(self.until), self.throttles)
            }
            Some(Wall::InsideTheCode) => {
                format!("{at} to {}: a surge of errors", time_of_day(self.until))
            }
            _ => format!("{at}: the peak of concurrency, {peak:.0}"),
        }
    }

    /// Labelled lines.
    pub(super) fn verdict(&self) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        if let Some(wall) = self.wall {
            lines.push(("Wall", wall.to_string()));
        }
        lines.extend(self.evidence.iter().map(|line| ("", line.clone())));
        for suspect in self.suspects.iter().take(MAX_FUNCTIONS) {
            lines.push(("Suspect", format!("{}: {}", suspect.function, suspect.cause)));
            lines.push(("", suspect.evidence.clone()));
        }
        for (label, names) in [("Victims", &self.victims), ("Always large", &self.always_large)] {
            if !names.is_empty() {
                lines.push((label, short_list(names)));
            }
        }
        lines
    }

    /// The functions, suspects first and then by concurrency.
    pub(super) fn functions(&self) -> Vec<(&String, &Usage)> {
        let all: Vec<_> = (0..self.window.len()).collect();
        let is_active = |usage: &Usage| {
            [&usage.concurrency, &usage.invocations, &usage.throttles]
                .iter()
                .any(|series| sum(series, &all) > 0.0)
        };
        let mut functions: Vec<_> =
            self.window.functions.iter().filter(|(_, usage)| is_active(usage)).collect();
        functions.sort_by_cached_key(|(name, usage)| {
            let rank = self.suspects.iter().position(|suspect| suspect.function == **name);
            (rank.unwrap_or(usize::MAX), std::cmp::Reverse(max(&usage.concurrency, &all) as u64))
        });
        functions
    }

    /// The periods that lead up to the episode, as rows of cells under a row of headings.
    pub(super) fn table(&self, functions: usize) -> Vec<Vec<String>> {
        let first = self.first_period();
        let periods = first.saturating_sub(LEAD_UP)..self.window.len().min(first + 3);
        let mut headings = vec![String::new(); LABEL_COLUMNS];
        headings.extend(periods.clone().map(|index| time_of_day(self.window.time(index))));
        let mut rows = vec![headings];
        for (name, usage) in self.functions().into_iter().take(functions) {
            let Usage { concurrency, invocations, duration_ms, errors, throttles, .. } = usage;
            let metrics = [
                ("concurrency", concurrency),
                ("invocations", invocations),
                ("duration ms", duration_ms),
                ("errors", errors),
                ("throttles", throttles),
            ];
            for (n, (label, series)) in metrics.into_iter().enumerate() {
                let cells = periods.clone().map(|index| {
                    series.get(index).map_or("?".into(), |value| format!("{value:.0}"))
                });
                let name_once = if n == 0 { terminal_safe(name) } else { String::new() };
                let mut row = vec![name_once, label.into()];
                row.extend(cells);
                rows.push(row);
            }
        }
        rows
    }
}

/// Such as `a, b and 3 more`.
fn short_list(names: &[String]) -> String {
    let (shown, rest) = names.split_at(names.len().min(MAX_FUNCTIONS));
    let shown = shown.join(", ");
    if rest.is_empty() { shown } else { format!("{shown} and {} more", rest.len()) }
}
