//! The rules of the audit: what can be wrong in how functions, sources and side lines are wired.

use std::collections::{BTreeMap, BTreeSet};

use super::wiring::{Function, Source, function_name_of};
use crate::diagnose::audit::{Check, Finding};

/// The findings on the functions called `names`. `functions` also has those that they feed.
pub(in crate::diagnose) fn audit(
    functions: &BTreeMap<String, Function>,
    names: &[String],
) -> Vec<Finding> {
    let graph = Graph::new(functions);
    let side_lines: BTreeSet<_> = functions.values().flat_map(Function::side_lines).collect();
    let invoked_on_failure: BTreeSet<_> =
        side_lines.iter().filter_map(|arn| function_name_of(arn)).collect();

    let mut findings = BTreeSet::new();
    for (name, function) in names.iter().filter_map(|name| functions.get_key_value(name)) {
        let mut report = |check, message| {
            findings.insert(Finding { function: name.clone(), check, message });
        };
        if !invoked_on_failure.contains(name.as_str()) {
            check_async_failures(function, &mut report);
        }
        for source in &function.sources {
            check_source(source, function.timeout, side_lines.contains(&source.arn), &mut report);
        }
        check_reservation(function, &mut report);
        check_side_line_sizes(name, function, &graph, &mut report);
        for arn in function.destinations().filter(|arn| graph.leads_to(arn, name)) {
            report(Check::Loop, format!("What it sends to {arn} comes back to it."));
        }
    }
    findings.into_iter().collect()
}

fn check_async_failures(function: &Function, report: &mut impl FnMut(Check, String)) {
    let may_be_async = function.is_async.unwrap_or(function.sources.is_empty());
    if may_be_async && function.on_failure.as_ref().is_some_and(Vec::is_empty) {
        let message =
            "An asynchronous event that fails is dropped. Give it an on-failure destination.";
        report(Check::NoSideLine, message.into());
    }
}

fn check_source(
    source: &Source,
    timeout: u32,
    is_side_line: bool,
    report: &mut impl FnMut(Check, String),
) {
    let arn = &source.arn;
    if source.side_line == Some(None) && !is_side_line {
        let lack =
            if arn.contains(":sqs:") { "a dead-letter queue" } else { "an on-failure destination" };
        report(
            Check::NoSideLine,
            format!("A record of {arn} that keeps failing is lost. Give it {lack}."),
        );
    }
    if !source.reports_failures {
        let harm =
            if source.batch_size > 1 { ", and an error repeats the whole batch" } else { "" };
        report(
            Check::NoPartialReplies,
            format!(
                "The mapping from {arn} lacks ReportBatchItemFailures: records that the function reports as failed are lost{harm}."
            ),
        );
    }
    let advised = timeout.saturating_mul(6).saturating_add(source.batch_window);
    if let Some(visibility) = source.visibility.filter(|visibility| *visibility < advised) {
        report(
            Check::ShortVisibility,
            format!(
                "The visibility timeout of {arn} is {visibility} s. Set at least {advised} s: six times the function's timeout, and the batch window."
            ),
        );
    }
    if source.retries_for_ever {
        report(
            Check::EndlessRetries,
            format!(
                "A bad record blocks its shard of {arn} until it expires. Set MaximumRetryAttempts or MaximumRecordAgeInSeconds."
            ),
        );
    }
}

fn check_reservation(function: &Function, report: &mut impl FnMut(Check, String)) {
    let demands = function.sources.iter().filter_map(|source| source.concurrency);
    let asked = demands.fold(0, u32::saturating_add);
    if let Some(reserved) = function.reserved.flatten()
        && reserved < asked
    {
        let message = format!(
            "Its mappings can ask for {asked} at once, and {reserved} are reserved, so healthy records are throttled. Lower MaximumConcurrency or ParallelizationFactor, or reserve more."
        );
        report(Check::LowReservation, message);
    }
}

fn check_side_line_sizes(
    name: &str,
    function: &Function,
    graph: &Graph<'_>,
    report: &mut impl FnMut(Check, String),
) {
    let main = function.reserved.flatten();
    let is_large = |own: Option<u32>| own.is_none_or(|own| main.is_some_and(|main| own >= main));
    let consumers = function.side_lines().flat_map(|arn| graph.consumers(arn));
    for other in consumers.filter(|other| *other != name) {
        if graph.functions.get(other).is_some_and(|other| other.reserved.is_some_and(is_large)) {
            let message = format!(
                "Its side line runs {other}, which needs a small reserved concurrency so that bad payloads cannot crowd out good ones."
            );
            report(Check::LargeSideLine, message);
        }
    }
}

/// Which functions receive what is sent to each queue, stream or function.
struct Graph<'a> {
    functions: &'a BTreeMap<String, Function>,
    /// By the ARN of an event source, the functions that poll it.
    pollers: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Graph<'a> {
    fn new(functions: &'a BTreeMap<String, Function>) -> Self {
        let mut pollers: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, function) in functions {
            for source in &function.sources {
                pollers.entry(&source.arn).or_default().push(name);
            }
        }
        Self { functions, pollers }
    }

    /// The functions that are invoked with what is sent to `arn`.
    fn consumers(&self, arn: &'a str) -> Vec<&'a str> {
        self.pollers.get(arn).into_iter().flatten().copied().chain(function_name_of(arn)).collect()
    }

    /// Whether what is sent to `arn` can reach the function `target`, in any number of steps.
    fn leads_to(&self, arn: &'a str, target: &str) -> bool {
        let mut visited = BTreeSet::new();
        let mut pending = self.consumers(arn);
        while let Some(name) = pending.pop() {
            if name == target {
                return true;
            }
            if let Some(function) = self.functions.get(name)
                && visited.insert(name)
            {
                pending.extend(function.destinations().flat_map(|arn| self.consumers(arn)));
            }
        }
        false
    }
}
