//! Parses a trace's numbers and dates, in whichever locale they were exported.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use super::error::TraceError;
use super::table::{CsvTable, Layout};

/// How the file writes numbers and dates, as far as its own values prove it.
#[derive(Default)]
pub(super) struct Locale {
    decimal_mark: Option<char>,
    day_first: Option<bool>,
}

impl Locale {
    pub fn infer(table: &CsvTable<'_>) -> Result<Self, TraceError> {
        let mut locale = Self::default();
        table.for_each_row(|end, duration| {
            let end_mark = match table.layout {
                Layout::Azure => unambiguous_mark(end),
                Layout::Insights => None,
            };
            locale.decimal_mark = locale.decimal_mark.or(unambiguous_mark(duration)).or(end_mark);
            locale.day_first = locale.day_first.or_else(|| match split_date(end)? {
                ([13..=31, ..], _) => Some(true),
                ([1..=12, 13..=31, _], _) => Some(false),
                _ => None,
            });
            Ok(())
        })?;
        Ok(locale)
    }

    pub fn number(&self, cell: &str) -> Result<f64, String> {
        let mark = match self.decimal_mark {
            Some(mark) if unambiguous_mark(cell).is_none_or(|own| own == mark) => mark,
            None if !cell.contains(',') => '.',
            _ => return Err(cell_error(cell, "is ambiguous: write numbers like 1234.5")),
        };
        let digits =
            cell.chars().filter(|c| *c == mark || !(c.is_whitespace() || ".,'".contains(*c)));
        let number = digits.map(|c| if c == mark { '.' } else { c }).collect::<String>().parse();
        number
            .ok()
            .filter(|n: &f64| n.is_finite())
            .ok_or_else(|| cell_error(cell, "is not a number"))
    }

    /// Seconds since 1970. A time with no offset is UTC.
    pub fn time(&self, cell: &str) -> Result<f64, String> {
        const HOW: &str = "write times like 2026-12-31 23:59:59.999";
        // Logs Insights gives milliseconds since 1970 where it does not give a date.
        if let Ok(millis @ 1e11..1e13) = cell.parse::<f64>() {
            return Ok(millis / 1000.0);
        }
        let unreadable = || cell_error(cell, format_args!("is not a date and time: {HOW}"));
        let (date, time) = split_date(cell).ok_or_else(unreadable)?;
        let [year, month, day] = match (date, self.day_first) {
            ([100..=9999, ..], _) => date,
            ([day, month, year], Some(true)) | ([month, day, year], Some(false)) => {
                [year, month, day]
            }
            _ => {
                return Err(cell_error(
                    cell,
                    format_args!("may have its day or its month first: {HOW}"),
                ));
            }
        };
        let year = if year < 100 { year + 2000 } else { year };
        let time = time.trim_end_matches(" UTC").replace(',', ".");
        let iso = format!("{year:04}-{month:02}-{day:02} {time}");
        let civil = || {
            let with_seconds = |_| DateTime::strptime("%F %H:%M:%S%.f", &iso);
            let twelve_hour = DateTime::strptime("%F %I:%M:%S%.f %p", &iso);
            TimeZone::UTC.to_timestamp(twelve_hour.or_else(with_seconds)?)
        };
        let moment = iso.parse::<Timestamp>().or_else(|_| civil()).map_err(|_| unreadable())?;
        Ok(moment.as_microsecond() as f64 / 1e6)
    }
}

/// An error message that quotes the start of `cell`.
fn cell_error(cell: &str, problem: impl fmt::Display) -> String {
    format!("{:?} {problem}", format!("{cell:.40}"))
}

/// The decimal mark of a number, unless its one mark could as well set off thousands.
fn unambiguous_mark(number: &str) -> Option<char> {
    let (integer, fraction) = number.rsplit_once(['.', ','])?;
    let last = char::from(number.as_bytes()[integer.len()]);
    let other = if last == '.' { ',' } else { '.' };
    let could_group =
        fraction.len() == 3 && (1..=3).contains(&integer.len()) && !integer.starts_with('0');
    if integer.contains(last) { Some(other) } else { (!could_group).then_some(last) }
}

/// The three numbers of a date in the order written, or from the year down if the month is named,
/// and the time after them.
fn split_date(cell: &str) -> Option<([u32; 3], &str)> {
    for format in ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y"] {
        if let Ok((named, length)) = BrokenDownTime::parse_prefix(format, cell) {
            let date = [named.year()?, named.month()?.into(), named.day()?.into()];
            return Some((date.map(|n| n.unsigned_abs().into()), cell.get(length..)?.trim()));
        }
    }
    let (date, time) = cell.split_once([' ', 'T'])?;
    let mut parts = date.trim_end_matches(',').split(['-', '/', '.']).map(|part| part.parse().ok());
    let date = [parts.next()??, parts.next()??, parts.next()??];
    parts.next().is_none().then_some((date, time.trim()))
}
