//! Finds the header and the rows in a trace's CSV.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::error::TraceError;

/// The header must be within this many lines of the top.
const MAX_PREAMBLE: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// Azure Functions: the end and the duration are in seconds.
    Azure,
    /// CloudWatch Logs Insights: the end is a date and time, and the duration is in milliseconds.
    Insights,
}

/// The rows from the header down, and where the two columns are.
pub(super) struct CsvTable<'a> {
    text: &'a str,
    lines_above: usize,
    delimiter: u8,
    pub layout: Layout,
    end: usize,
    duration: usize,
}

impl<'a> CsvTable<'a> {
    pub fn find(mut text: &'a str) -> Result<Self, TraceError> {
        for lines_above in 0..MAX_PREAMBLE {
            let (line, rest) = text.split_once(['\n', '\r']).unwrap_or((text, ""));
            for delimiter in [b',', b';', b'\t', b'|'] {
                let normalize =
                    |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
                let names: Vec<_> = line.split(char::from(delimiter)).map(normalize).collect();
                let column = |wanted| names.iter().position(|name| name == wanted);
                let Some(duration) = column("duration") else { continue };
                for (layout, end_name) in
                    [(Layout::Azure, "endtimestamp"), (Layout::Insights, "timestamp")]
                {
                    if let Some(end) = column(end_name) {
                        return Ok(Self { text, lines_above, delimiter, layout, end, duration });
                    }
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
    pub fn for_each_row(
        &self,
        mut visit: impl FnMut(&str, &str) -> Result<(), String>,
    ) -> Result<(), TraceError> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.delimiter).flexible(true).trim(Trim::All);
        let mut reader = builder.from_reader(self.text.as_bytes());
        let header = reader.headers().map_err(TraceError::caused_by)?.clone();
        let mut row = StringRecord::new();
        while reader.read_record(&mut row).map_err(TraceError::caused_by)? {
            let cell = |column| row.get(column).unwrap_or_default();
            let rest = self.text.get(reader.position().byte() as usize..).unwrap_or_default();
            let is_last = || !rest.contains(char::is_alphanumeric);
            let is_total =
                ["total", "totals", "sum"].iter().any(|word| cell(0).eq_ignore_ascii_case(word));
            let is_blank = !row.as_slice().contains(char::is_alphanumeric);
            if is_blank || row == header || (is_total && is_last()) {
                continue;
            }
            let result = if cell(self.end).is_empty() || cell(self.duration).is_empty() {
                Err("the time or the duration is missing".into())
            } else if row.iter().skip(header.len()).any(|extra| !extra.is_empty()) {
                Err("more values than the header has columns".into())
            } else {
                visit(cell(self.end), cell(self.duration))
            };
            result.map_err(|cause| {
                let start = row.position().map_or(0, |position| position.byte() as usize);
                TraceError::new(format!("line {}: {cause}", self.line_at(start)))
            })?;
        }
        Ok(())
    }
}
