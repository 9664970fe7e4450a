//! The result of an audit of wiring.

use serde::Serialize;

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
