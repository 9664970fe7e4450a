//! Verdicts on DynamoDB's errors.

use serde::Deserialize;

use crate::error::Blame;
use crate::{Throttle, Verdict};

/// The verdict on an error, where its reasons say more than its code.
pub(in crate::aws) fn verdict(code: &str, body: &[u8]) -> Option<Verdict> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Reasons {
        #[serde(default, alias = "throttlingReasons")]
        throttling_reasons: Vec<Reason>,
        #[serde(default)]
        cancellation_reasons: Vec<Reason>,
    }
    #[derive(Deserialize)]
    struct Reason {
        #[serde(default, alias = "Code")]
        reason: Option<String>,
    }

    // Another transaction held the item. Nothing was written.
    let conflict = Verdict::not_run().blaming(Blame::Conflict);
    if code == "TransactionConflictException" {
        return Some(conflict);
    }
    let Reasons { throttling_reasons, cancellation_reasons } = serde_json::from_slice(body).ok()?;
    let reasons = throttling_reasons.iter().chain(&cancellation_reasons);
    let reasons: Vec<_> =
        reasons.filter_map(|r| r.reason.as_deref()).filter(|r| *r != "None").collect();
    let is_throttle =
        |reason: &&str| reason.ends_with("ThroughputExceeded") || *reason == "ThrottlingError";
    let is_conflict = |reason: &&str| *reason == "TransactionConflict";
    Some(match code {
        _ if reasons.is_empty() => return None,
        "TransactionCanceledException" if reasons.iter().all(is_conflict) => conflict,
        // A failed condition would fail again, whatever else was throttled.
        "TransactionCanceledException"
            if !reasons.iter().all(|r| is_throttle(r) || is_conflict(r)) =>
        {
            Verdict::permanent()
        }
        _ if reasons.iter().all(|reason| reason.contains("KeyRange")) => {
            Verdict::throttled(Throttle::Key)
        }
        _ => Verdict::throttled(Throttle::Rate),
    })
}
