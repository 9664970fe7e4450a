//! Formats times, in UTC and to the minute.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use humantime_serde::re::humantime::format_rfc3339_seconds;

/// Such as `2026-12-31 10:06`.
pub(super) fn date_and_time(time: SystemTime) -> String {
    let mut text = String::new();
    // A time that cannot be printed is left blank.
    let _ = write!(text, "{}", format_rfc3339_seconds(time.max(UNIX_EPOCH)));
    text.get(.."YYYY-MM-DDThh:mm".len()).unwrap_or_default().replace('T', " ")
}

/// Such as `10:06`.
pub(super) fn time_of_day(time: SystemTime) -> String {
    date_and_time(time).get("YYYY-MM-DD ".len()..).unwrap_or_default().into()
}
