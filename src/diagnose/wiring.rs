//! Audits how functions, their sources and their side lines are wired together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::text::plain;

/// One rule of the audit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    /// What fails has no destination or dead-letter queue.
    NoSideLine,
    /// A mapping lacks `ReportBatchItemFailures`.
    NoPartialReplies,
    /// A queue's visibility timeout is below six function timeouts and the batch window.
    ShortVisibility,
    /// A stream's bad record blocks its shard until it expires.
    EndlessRetries,
    /// A side line's function has no reservation, or none smaller than the main function's.
    LargeSideLine,
    /// The mappings can ask for more than the reserved concurrency.
    LowReservation,
    /// What a function fails on comes back to it.
    Loop,
}

/// One fault in the wiring.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The function that it concerns.
    pub function: String,
    /// The rule that it breaks.
    pub check: Check,
    /// What is wrong, and what to set.
    pub message: String,
}

/// The audit of one region. It prints as a report for a terminal.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The region's name.
    pub region: String,
    /// How many functions were audited.
    pub functions: usize,
    /// What is wrong.
    pub findings: Vec<Finding>,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
}

/// A function. Throughout, `None` is unknown, and what is unknown is not judged.
#[derive(Debug, Default)]
pub(super) struct Function {
    pub timeout: u32,
    pub reserved: Option<Option<u32>>,
    /// Its on-failure destinations and dead-letter queue, as ARNs.
    pub on_failure: Option<Vec<String>>,
    pub on_success: Vec<String>,
    /// Whether it gets asynchronous events, as far as its settings show.
    pub is_async: Option<bool>,
    pub sources: Vec<Source>,
}

/// An enabled mapping, and what it reads.
#[derive(Debug, Default)]
pub(super) struct Source {
    pub arn: String,
    pub reports_failures: bool,
    pub batch_size: u32,
    pub batch_window: u32,
    /// The most invocations that it makes at once.
    pub concurrency: Option<u32>,
    pub retries_for_ever: bool,
    pub visibility: Option<u32>,
    /// The queue's dead-letter queue, or the stream's on-failure destination.
    pub side_line: Option<Option<String>>,
}

/// The most pollers that Lambda runs for a queue with no `MaximumConcurrency`.
pub(super) const MAX_POLLERS: u32 = 1250;

impl Function {
    pub fn side_lines(&self) -> impl Iterator<Item = &String> {
        self.on_failure
            .iter()
            .flatten()
            .chain(self.sources.iter().flat_map(|source| source.side_line.iter().flatten()))
    }
}

/// The findings on the functions called `names`. `functions` also has those that they feed.
pub(super) fn audit(functions: &BTreeMap<String, Function>, names: &[String]) -> Vec<Finding> {
    let mut readers: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, function) in functions {
        function
            .sources
            .iter()
            .for_each(|source| readers.entry(&source.arn).or_default().push(name));
    }
    let fed_by = |arn| fed_by(arn, &readers);
    let side_lines: BTreeSet<_> = functions.values().flat_map(Function::side_lines).collect();
    let invoked_on_failure: BTreeSet<_> =
        side_lines.iter().filter_map(|arn| function_in(arn)).collect();

    let mut findings = BTreeSet::new();
    for (name, function) in names.iter().filter_map(|name| functions.get_key_value(name)) {
        let mut find = |check, message| {
            findings.insert(Finding { function: name.clone(), check, message });
        };
        let may_be_async = function.is_async.unwrap_or(function.sources.is_empty());
        if may_be_async
            && function.on_failure.as_ref().is_some_and(Vec::is_empty)
            && !invoked_on_failure.contains(name.as_str())
        {
            find(
                Check::NoSideLine,
                "An asynchronous event that fails is dropped. Give it an on-failure destination."
                    .into(),
            );
        }
        for source in &function.sources {
            source.audit(function.timeout, side_lines.contains(&source.arn), &mut find);
        }
        let asked = function
            .sources
            .iter()
            .filter_map(|source| source.concurrency)
            .fold(0, u32::saturating_add);
        if let Some(reserved) = function.reserved.flatten().filter(|reserved| *reserved < asked) {
            find(
                Check::LowReservation,
                format!(
                    "Its mappings can ask for {asked} at once, and {reserved} are reserved, so healthy records are throttled. Lower MaximumConcurrency or ParallelizationFactor, or reserve more."
                ),
            );
        }

        let main = function.reserved.flatten();
        for other in function.side_lines().flat_map(|arn| fed_by(arn)).filter(|other| other != name)
        {
            let is_large =
                |own: Option<u32>| own.is_none_or(|own| main.is_some_and(|main| own >= main));
            if functions.get(other).is_some_and(|other| other.reserved.is_some_and(is_large)) {
                find(
                    Check::LargeSideLine,
                    format!(
                        "Its side line runs {other}, which needs a small reserved concurrency so that bad payloads cannot crowd out good ones."
                    ),
                );
            }
        }

        for first in function.side_lines().chain(&function.on_success) {
            let mut seen = BTreeSet::new();
            let mut ahead = fed_by(first);
            while let Some(next) = ahead.pop() {
                let onward = functions.get(next).filter(|_| seen.insert(next) && next != name);
                ahead.extend(
                    onward
                        .iter()
                        .flat_map(|next| next.side_lines().chain(&next.on_success))
                        .flat_map(|arn| fed_by(arn)),
                );
            }
            if seen.contains(name.as_str()) {
                find(Check::Loop, format!("What it sends to {first} comes back to it."));
            }
        }
    }
    findings.into_iter().collect()
}

/// The name of the function that `arn` is, if it is one.
pub(super) fn function_in(arn: &str) -> Option<&str> {
    arn.split_once(":function:")?.1.split(':').next()
}

fn fed_by<'a>(arn: &'a str, readers: &BTreeMap<&str, Vec<&'a str>>) -> Vec<&'a str> {
    readers.get(arn).into_iter().flatten().copied().chain(function_in(arn)).collect()
}

impl Source {
    fn audit(&self, timeout: u32, is_side_line: bool, find: &mut impl FnMut(Check, String)) {
        let arn = &self.arn;
        if self.side_line == Some(None) && !is_side_line {
            let lack = if arn.contains(":sqs:") {
                "a dead-letter queue"
            } else {
                "an on-failure destination"
            };
            find(
                Check::NoSideLine,
                format!("A record of {arn} that keeps failing is lost. Give it {lack}."),
            );
        }
        if !self.reports_failures {
            let harm =
                if self.batch_size > 1 { ", and an error repeats the whole batch" } else { "" };
            find(
                Check::NoPartialReplies,
                format!(
                    "The mapping from {arn} lacks ReportBatchItemFailures: records that the function reports as failed are lost{harm}."
                ),
            );
        }
        let advised = timeout.saturating_mul(6).saturating_add(self.batch_window);
        if let Some(visibility) = self.visibility.filter(|visibility| *visibility < advised) {
            find(
                Check::ShortVisibility,
                format!(
                    "The visibility timeout of {arn} is {visibility} s. Set at least {advised} s: six times the function's timeout, and the batch window."
                ),
            );
        }
        if self.retries_for_ever {
            find(
                Check::EndlessRetries,
                format!(
                    "A bad record blocks its shard of {arn} until it expires. Set MaximumRetryAttempts or MaximumRecordAgeInSeconds."
                ),
            );
        }
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { function, check, message } in &self.findings {
            write!(f, "{} [", plain(function))?;
            check.serialize(&mut *f)?;
            writeln!(f, "] {}", plain(message))?;
        }
        self.gaps.iter().try_for_each(|gap| writeln!(f, "Unknown: {}", plain(gap)))?;
        let doubt = if self.gaps.is_empty() { "" } else { "; incomplete" };
        write!(
            f,
            "{}: functions {}, findings {}{doubt}",
            plain(&self.region),
            self.functions,
            self.findings.len()
        )
    }
}
