//! Reads a recorded load: when each call arrived, and how long it ran.

use std::fmt;
use std::io::Read;
use std::time::Duration;

use csv::{ReaderBuilder, StringRecord, Trim};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

const MAX_BYTES: u64 = 1 << 30;
const MAX_CALLS: usize = 10_000_000;

/// Bytes. A log event, which a row may hold, has up to 1 MiB.
const MAX_LINE: usize = 4 << 20;

/// The header must be within this many lines of the top.
const MAX_PREAMBLE: usize = 100;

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
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(TraceError::new)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(TraceError::new("the trace is over the limit of 1 GiB"));
        }
        if bytes.split(|byte| b"\r\n".contains(byte)).any(|line| line.len() > MAX_LINE) {
            return Err(TraceError::new("a line is over the limit of 4 MiB: is the trace CSV?"));
        }
        let text = String::from_utf8_lossy(&bytes);
        let table = Table::find(&text)?;
        let spelling = Spelling::of(&table)?;
        let mut calls = Vec::new();
        table.for_each_row(|end, duration| {
            let (end, duration) = match table.layout {
                Layout::Azure => (spelling.number(end)?, spelling.number(duration)?),
                Layout::Insights => (spelling.time(end)?, spelling.number(duration)? / 1000.0),
            };
            match duration {
                _ if calls.len() == MAX_CALLS => Err("over the limit of 10 million calls".into()),
                0.0..=MAX_SPAN => {
                    calls.push((end - duration, duration));
                    Ok(())
                }
                _ => Err("the duration is negative, or over a year".into()),
            }
        })?;
        calls.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (Some(&(first, _)), Some(&(last, _))) = (calls.first(), calls.last()) else {
            return Err(TraceError::new("the trace has a header but no calls"));
        };
        if last - first > MAX_SPAN {
            return Err(TraceError::new("the trace spans over a year: check its times"));
        }
        let micros = |seconds: f64| Duration::from_micros((seconds * 1e6).round() as u64);
        Ok(Self {
            calls: calls.iter().map(|(at, took)| (micros(at - first), micros(*took))).collect(),
        })
    }

    /// Each call's arrival, counted from the first, and its duration, in order of arrival.
    pub fn calls(&self) -> &[(Duration, Duration)] {
        &self.calls
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Azure,
    Insights,
}

/// The rows from the header down, and where the two columns are.
struct Table<'a> {
    text: &'a str,
    lines_above: usize,
    delimiter: u8,
    layout: Layout,
    end: usize,
    duration: usize,
}

impl<'a> Table<'a> {
    fn find(mut text: &'a str) -> Result<Self, TraceError> {
        for lines_above in 0..MAX_PREAMBLE {
            let (line, rest) = text.split_once(['\n', '\r']).unwrap_or((text, ""));
            for delimiter in [b',', b';', b'\t', b'|'] {
                let plain =
                    |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
                let names: Vec<_> = line.split(char::from(delimiter)).map(plain).collect();
                let column = |wanted| names.iter().position(|name| name == wanted);
                let azure = column("endtimestamp").map(|end| (Layout::Azure, end));
                let layout = azure.or(column("timestamp").map(|end| (Layout::Insights, end)));
                if let Some(((layout, end), duration)) = layout.zip(column("duration")) {
                    return Ok(Self { text, lines_above, delimiter, layout, end, duration });
                }
            }
            text = if text[line.len()..].starts_with("\r\n") { &rest[1..] } else { rest };
        }
        Err(TraceError::new(
            "no header found: a trace is UTF-8 CSV with the columns `end_timestamp` and `duration`, \
             or `@timestamp` and `@duration`",
        ))
    }

    /// The line of the row that follows the offset `start`, whatever the line endings.
    fn line_at(&self, start: usize) -> usize {
        let rest = self.text.get(start..).unwrap_or_default().trim_start_matches(['\r', '\n']);
        let above = &self.text[..self.text.len() - rest.len()];
        self.lines_above + above.matches(['\r', '\n']).count() - above.matches("\r\n").count() + 1
    }

    /// Visits the end and the duration of each row, but for blanks, headers and final totals.
    fn for_each_row(
        &self,
        mut visit: impl FnMut(&str, &str) -> Result<(), String>,
    ) -> Result<(), TraceError> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.delimiter).flexible(true).trim(Trim::All);
        let mut reader = builder.from_reader(self.text.as_bytes());
        let header = reader.headers().map_err(TraceError::new)?.clone();
        let mut row = StringRecord::new();
        while reader.read_record(&mut row).map_err(TraceError::new)? {
            let cell = |column| row.get(column).unwrap_or_default();
            let rest = self.text.get(reader.position().byte() as usize..).unwrap_or_default();
            let totals =
                ["total", "totals", "sum"].iter().any(|word| cell(0).eq_ignore_ascii_case(word))
                    && !rest.contains(char::is_alphanumeric);
            let result =
                if !row.as_slice().contains(char::is_alphanumeric) || row == header || totals {
                    Ok(())
                } else if cell(self.end).is_empty() || cell(self.duration).is_empty() {
                    Err("the time or the duration is missing".into())
                } else if row.iter().skip(header.len()).any(|extra| !extra.is_empty()) {
                    Err("more values than the header has columns".into())
                } else {
                    visit(cell(self.end), cell(self.duration))
                };
            result.map_err(|cause| {
                let start = row.position().map_or(0, |position| position.byte() as usize);
                TraceError::new(format_args!("line {}: {cause}", self.line_at(start)))
            })?;
        }
        Ok(())
    }
}

/// How the file writes numbers and dates, as far as its own values prove it.
#[derive(Default)]
struct Spelling {
    decimal_mark: Option<char>,
    day_first: Option<bool>,
}

impl Spelling {
    fn of(table: &Table<'_>) -> Result<Self, TraceError> {
        let mut spelling = Self::default();
        table.for_each_row(|end, duration| {
            let end_mark = (table.layout == Layout::Azure).then(|| proven_mark(end)).flatten();
            spelling.decimal_mark = spelling.decimal_mark.or(proven_mark(duration)).or(end_mark);
            spelling.day_first = spelling.day_first.or_else(|| match split_date(end)? {
                ([13..=31, ..], _) => Some(true),
                ([1..=12, 13..=31, _], _) => Some(false),
                _ => None,
            });
            Ok(())
        })?;
        Ok(spelling)
    }

    fn number(&self, cell: &str) -> Result<f64, String> {
        let mark = match self.decimal_mark {
            Some(mark) if proven_mark(cell).is_none_or(|own| own == mark) => mark,
            None if !cell.contains(',') => '.',
            _ => return Err(about(cell, "is ambiguous: write numbers like 1234.5")),
        };
        let digits =
            cell.chars().filter(|c| *c == mark || !(c.is_whitespace() || ".,'".contains(*c)));
        let number = digits.map(|c| if c == mark { '.' } else { c }).collect::<String>().parse();
        number.ok().filter(|n: &f64| n.is_finite()).ok_or_else(|| about(cell, "is not a number"))
    }

    /// Seconds since 1970. A time with no offset is UTC.
    fn time(&self, cell: &str) -> Result<f64, String> {
        const HOW: &str = "write times like 2026-12-31 23:59:59.999";
        // Logs Insights gives milliseconds since 1970 where it does not give a date.
        if let Ok(millis @ 1e11..1e13) = cell.parse::<f64>() {
            return Ok(millis / 1000.0);
        }
        let unreadable = || about(cell, format_args!("is not a date and time: {HOW}"));
        let (date, time) = split_date(cell).ok_or_else(unreadable)?;
        let [year, month, day] = match (date, self.day_first) {
            ([100..=9999, ..], _) => date,
            ([day, month, year], Some(true)) | ([month, day, year], Some(false)) => {
                [year, month, day]
            }
            _ => {
                return Err(about(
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

/// A complaint that quotes the start of `cell`.
fn about(cell: &str, complaint: impl fmt::Display) -> String {
    format!("{:?} {complaint}", format!("{cell:.40}"))
}

/// The decimal mark of a number, unless its one mark could as well set off thousands.
fn proven_mark(number: &str) -> Option<char> {
    let (whole, fraction) = number.rsplit_once(['.', ','])?;
    let last = char::from(number.as_bytes()[whole.len()]);
    let other = if last == '.' { ',' } else { '.' };
    let could_group =
        fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    if whole.contains(last) { Some(other) } else { (!could_group).then_some(last) }
}

/// The three numbers of a date in the order written, or from the year down if the month is named, and the time after them.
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

/// A trace could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceError(String);

impl TraceError {
    fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Display for TraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TraceError {}
