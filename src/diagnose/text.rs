//! The report in words.

use std::fmt::{self, Write};
use std::time::SystemTime;

use humantime_serde::re::humantime::format_rfc3339_seconds;

use super::window::{most, sum};
use super::{Cause, Episode, Report, Status, Usage, Wall};

/// A table shows this many periods before an episode, and this many functions.
const LEAD_UP: usize = 6;
const MAX_ROWS: usize = 8;

/// `text` with nothing in it that a terminal would obey.
pub(super) fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { '\u{FFFD}' } else { c }).collect()
}

/// Such as `2026-12-31 10:06`, in UTC.
pub(super) fn stamp(time: SystemTime) -> String {
    let mut text = String::new();
    // A time that cannot be printed is left blank.
    let _ = write!(text, "{}", format_rfc3339_seconds(time.max(std::time::UNIX_EPOCH)));
    text.get(..16).unwrap_or_default().replace('T', " ")
}

pub(super) fn clock(time: SystemTime) -> String {
    stamp(time).get(11..).unwrap_or_default().into()
}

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
            stamp(self.since),
            stamp(self.until)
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

    pub(super) fn bill(&self) -> String {
        format!(
            "This run made {} GetMetricData requests for {} metrics, which cost about ${:.4}.",
            self.requests,
            self.metrics,
            self.cost()
        )
    }
}

impl Episode {
    pub(super) fn index(&self) -> usize {
        (0..self.window.len()).find(|index| self.window.time(*index) >= self.at).unwrap_or(0)
    }

    pub(super) fn title(&self) -> String {
        let at = stamp(self.at);
        let peak = most(&self.window.region.concurrency, &[self.index()]);
        match self.wall {
            _ if self.throttles > 0 => {
                format!("{at} to {}: {} throttles", clock(self.until), self.throttles)
            }
            Some(Wall::InsideTheCode) => {
                format!("{at} to {}: a surge of errors", clock(self.until))
            }
            _ => format!("{at}: the peak of concurrency, {peak:.0}"),
        }
    }

    /// Labelled lines.
    pub(super) fn verdict(&self) -> Vec<(&'static str, String)> {
        let list = |label, names: &[String]| {
            let more = names
                .len()
                .checked_sub(MAX_ROWS)
                .filter(|more| *more > 0)
                .map(|more| format!(" and {more} more"));
            (!names.is_empty()).then(|| {
                (label, names[..names.len().min(MAX_ROWS)].join(", ") + &more.unwrap_or_default())
            })
        };
        let mut lines = Vec::from_iter(self.wall.map(|wall| ("Wall", wall.to_string())));
        lines.extend(self.evidence.iter().map(|line| ("", line.clone())));
        for suspect in self.suspects.iter().take(MAX_ROWS) {
            lines.extend([
                ("Suspect", format!("{}: {}", suspect.function, suspect.cause)),
                ("", suspect.evidence.clone()),
            ]);
        }
        lines.extend(
            list("Victims", &self.victims)
                .into_iter()
                .chain(list("Always large", &self.always_large)),
        );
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
            (rank.unwrap_or(usize::MAX), std::cmp::Reverse(most(&usage.concurrency, &all) as u64))
        });
        functions
    }

    /// The periods that lead up to the episode, as rows of cells under a row of headings.
    pub(super) fn table(&self, functions: usize) -> Vec<Vec<String>> {
        let periods = self.index().saturating_sub(LEAD_UP)..self.window.len().min(self.index() + 3);
        let times = periods.clone().map(|index| clock(self.window.time(index)));
        let mut rows = vec![["", ""].map(String::from).into_iter().chain(times).collect()];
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
                rows.push(
                    [if n == 0 { name } else { "" }, label]
                        .map(plain)
                        .into_iter()
                        .chain(cells)
                        .collect(),
                );
            }
        }
        rows
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title())?;
        self.verdict()
            .iter()
            .try_for_each(|(label, line)| writeln!(f, "  {label:14}{}", plain(line)))?;
        for (n, remedy) in self.remedies.iter().enumerate() {
            writeln!(f, "\n  {}. {}\n     {}", n + 1, plain(&remedy.advice), remedy.command)?;
        }
        let rows = self.table(MAX_ROWS);
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &rows {
            write!(f, "\n  {:2$}  {:3$}", row[0], row[1], width(0), width(1))?;
            (2..row.len())
                .try_for_each(|column| write!(f, "  {:>1$}", row[column], width(column)))?;
        }
        match self.functions().len().saturating_sub(MAX_ROWS) {
            0 => Ok(()),
            more => write!(f, "\n  {more} smaller functions are in the page and the JSON."),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n", plain(&self.title()), self.summary())?;
        self.episodes.iter().try_for_each(|episode| writeln!(f, "{episode}\n"))?;
        self.gaps.iter().try_for_each(|gap| writeln!(f, "Unknown: {}", plain(gap)))?;
        f.write_str(&self.bill())
    }
}
