//! Decides why a function needed more concurrency than before.

use super::episode_metrics::{EpisodeMetrics, MIN_RISE};
use crate::diagnose::report::Cause;
use crate::diagnose::series::{max, mean, median, values_at};
use crate::diagnose::window::Usage;

/// The cause that was found for one function, and the figures that show it.
pub(super) struct CauseFinding {
    pub function: String,
    pub cause: Cause,
    pub evidence: String,
}

/// Concurrency is invocations times duration, so whichever rose more is the cause.
pub(super) fn find(metrics: &EpisodeMetrics<'_>, name: &str, usage: &Usage) -> CauseFinding {
    let EpisodeMetrics { before, during, .. } = metrics;
    let function = name.to_owned();
    let mut facts = Vec::new();
    if !usage.concurrency.is_empty() {
        let usual = metrics.baseline(&usage.concurrency);
        let peak = max(&usage.concurrency, during);
        facts.push(format!("concurrency {usual:.0} → {peak:.0}"));
    }
    let calls = mean(&usage.invocations, during);
    let throttles = mean(&usage.throttles, during);
    if usage.invocations.is_empty() || calls + throttles == 0.0 || before.is_empty() {
        return CauseFinding { function, cause: Cause::Unknown, evidence: facts.join(", ") };
    }
    let usual_calls = metrics.baseline(&usage.invocations);
    facts.push(format!("invocations {usual_calls:.0} → {calls:.0} a period"));

    let usual_ms = median(values_at(&usage.duration_ms, before).filter(|ms| *ms > 0.0));
    let ms = metrics.mean_duration_ms(usage);
    if ms > 0.0 {
        facts.push(format!("duration {usual_ms:.0} → {ms:.0} ms"));
    }
    let error_rate = mean(&usage.errors, during) / calls.max(1.0);
    let usual_error_rate = metrics.baseline(&usage.errors) / usual_calls.max(1.0);
    if error_rate > 2.0 * usual_error_rate + 0.05 {
        facts.push(format!("errors {:.0}% → {:.0}%", 100.0 * usual_error_rate, 100.0 * error_rate));
    }
    let loops: f64 = usage.loops_stopped.iter().sum();
    if loops > 0.0 {
        facts.push(format!("Lambda stopped {loops:.0} recursive invocations"));
    }
    let onset = during.first().copied().unwrap_or(0);
    let is_exponential = grew_exponentially(&usage.invocations, onset, usual_calls);
    if is_exponential {
        facts.push(
            "invocations multiplied period after period, which real traffic can do too".into(),
        );
    }

    let slowdown = if usual_ms > 0.0 { ms / usual_ms } else { 1.0 };
    let cause = if loops > 0.0 {
        Cause::RecursiveLoop
    } else if slowdown >= MIN_RISE && slowdown >= calls / usual_calls.max(1.0) {
        Cause::LongerDuration
    } else if error_rate >= (usual_error_rate * 3.0).max(0.25) {
        Cause::Errors
    } else if is_exponential {
        Cause::RecursiveLoop
    } else if calls + throttles >= MIN_RISE * usual_calls {
        Cause::MoreInvocations
    } else if usage.duration_ms.is_empty() {
        Cause::Unknown
    } else {
        Cause::SteadyLoad
    };
    let mut evidence = facts.join(", ");
    if usage.is_async() && cause == Cause::MoreInvocations {
        evidence += "; if nothing upstream explains this, look for a loop";
    }
    CauseFinding { function, cause, evidence }
}

/// Whether invocations, up to the period `onset`, rose three times running by a step that grew by
/// a factor. A ramp in traffic adds, where a loop multiplies.
fn grew_exponentially(invocations: &[f64], onset: usize, usual: f64) -> bool {
    let lead_up = invocations.get(onset.saturating_sub(4)..=onset).unwrap_or_default();
    let steps: Vec<_> = lead_up.array_windows().map(|[earlier, later]| later - earlier).collect();
    // A ramp that begins late in a period has a first step that is too small.
    let grows = |step: f64, next: f64| (MIN_RISE * step..4.0 * step).contains(&next);
    steps.array_windows().any(|&[first, second, third]| {
        first >= usual / 2.0 && grows(first, second) && grows(second, third)
    })
}
