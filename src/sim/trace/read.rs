//! Reads a recorded load: when each call arrived, and how long it ran.

use std::io::Read;
use std::time::Duration;

use super::error::TraceError;
use super::locale::Locale;
use super::table::{CsvTable, Layout};

const MAX_BYTES: u64 = 1 << 30;
const MAX_CALLS: usize = 10_000_000;

/// Bytes. A log event, which a row may hold, has up to 1 MiB.
const MAX_LINE: usize = 4 << 20;

/// Seconds. Tokio's paused clock cannot jump further than about two years.
const MAX_SPAN: f64 = 366.0 * 24.0 * 3600.0;

/// A recorded load.
///
/// It is CSV with a header, as Azure Functions traces or CloudWatch Logs Insights have it. The
/// [manual](crate::manual::sim#replaying-a-trace) has the columns; others are ignored.
///
/// ```
/// let csv = "@timestamp,@duration\n2026-01-01 10:00:03.000,500\n2026-01-01 10:00:01.000,1000\n";
/// let trace = sideline::sim::Trace::read(csv.as_bytes())?;
/// assert_eq!(trace.calls()[1].0.as_millis(), 2500);
/// # Ok::<(), sideline::sim::TraceError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    calls: Vec<(Duration, Duration)>,
}

impl Trace {
    /// Reads a trace of up to 10 million calls, 1 GiB and a year, with lines of up to 4 MiB.
    ///
    /// # Errors
    ///
    /// If the input cannot be read, is past a limit, or has no header or no calls, or if a value is
    /// unreadable or ambiguous. The message names the line.
    pub fn read(input: impl Read) -> Result<Self, TraceError> {
        let mut bytes = Vec::new();
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(TraceError::caused_by)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(TraceError::new("the trace is over the limit of 1 GiB"));
        }
        if bytes.split(|byte| b"\r\n".contains(byte)).any(|line| line.len() > MAX_LINE) {
            return Err(TraceError::new("a line is over the limit of 4 MiB: is the trace CSV?"));
        }
        let text = String::from_utf8_lossy(&bytes);
        let table = CsvTable::find(&text)?;
        let locale = Locale::infer(&table)?;
        let mut calls: Vec<Call> = Vec::new();
        table.for_each_row(|end, duration| {
            let (end, duration) = match table.layout {
                Layout::Azure => (locale.number(end)?, locale.number(duration)?),
                Layout::Insights => (locale.time(end)?, locale.number(duration)? / 1000.0),
            };
            if calls.len() == MAX_CALLS {
                return Err("over the limit of 10 million calls".into());
            }
            if !(0.0..=MAX_SPAN).contains(&duration) {
                return Err("the duration is negative, or over a year".into());
            }
            calls.push(Call { start: end - duration, duration });
            Ok(())
        })?;
        calls.sort_by(|a, b| a.start.total_cmp(&b.start));
        let (Some(first), Some(last)) = (calls.first(), calls.last()) else {
            return Err(TraceError::new("the trace has a header but no calls"));
        };
        if last.start - first.start > MAX_SPAN {
            return Err(TraceError::new("the trace spans over a year: check its times"));
        }
        let rounded = |seconds: f64| Duration::from_micros((seconds * 1e6).round() as u64);
        let relative = |call: &Call| (rounded(call.start - first.start), rounded(call.duration));
        Ok(Self { calls: calls.iter().map(relative).collect() })
    }

    /// Each call's arrival, counted from the first, and its duration, in order of arrival.
    pub fn calls(&self) -> &[(Duration, Duration)] {
        &self.calls
    }
}

/// One row of a trace, in seconds.
struct Call {
    start: f64,
    duration: f64,
}
