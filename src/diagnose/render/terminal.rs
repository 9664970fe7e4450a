//! Lays out reports and audits for a terminal.

use std::fmt;

use serde::Serialize;

use super::escape::terminal_safe;
use super::wording::{LABEL_COLUMNS, MAX_FUNCTIONS};
use crate::diagnose::audit::{Audit, Finding};
use crate::diagnose::report::{Episode, Report};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n", terminal_safe(&self.title()), self.summary())?;
        for episode in &self.episodes {
            writeln!(f, "{episode}\n")?;
        }
        write_gaps(f, &self.gaps)?;
        f.write_str(&self.cost_summary())
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title())?;
        for (label, line) in self.verdict() {
            writeln!(f, "  {label:14}{}", terminal_safe(&line))?;
        }
        for (number, remedy) in (1..).zip(&self.remedies) {
            writeln!(
                f,
                "\n  {number}. {}\n     {}",
                terminal_safe(&remedy.advice),
                remedy.command
            )?;
        }
        write_table(f, &self.table(MAX_FUNCTIONS))?;
        match self.functions().len().saturating_sub(MAX_FUNCTIONS) {
            0 => Ok(()),
            more => write!(f, "\n  {more} smaller functions are in the page and the JSON."),
        }
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { function, check, message } in &self.findings {
            write!(f, "{} [", terminal_safe(function))?;
            check.serialize(&mut *f)?;
            writeln!(f, "] {}", terminal_safe(message))?;
        }
        write_gaps(f, &self.gaps)?;
        let caveat = if self.gaps.is_empty() { "" } else { "; incomplete" };
        write!(
            f,
            "{}: functions {}, findings {}{caveat}",
            terminal_safe(&self.region),
            self.functions,
            self.findings.len()
        )
    }
}

/// Aligns labels to the left, and figures to the right.
fn write_table(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>]) -> fmt::Result {
    for row in rows {
        writeln!(f)?;
        for (column, cell) in row.iter().enumerate() {
            let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            if column < LABEL_COLUMNS {
                write!(f, "  {cell:<width$}")?;
            } else {
                write!(f, "  {cell:>width$}")?;
            }
        }
    }
    Ok(())
}

fn write_gaps(f: &mut fmt::Formatter<'_>, gaps: &[String]) -> fmt::Result {
    gaps.iter().try_for_each(|gap| writeln!(f, "Unknown: {}", terminal_safe(gap)))
}
