//! Writes to the terminal: lines of output, and progress bars.

use std::io::Write;

use crate::exit::Failure;

/// Prints a line. A reader that has left, as `head` does, is no failure.
pub fn print_line(line: impl std::fmt::Display) -> Result<(), Failure> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A bar on standard error, which shows only on a terminal.
pub fn progress_bar(template: &str) -> Result<indicatif::ProgressBar, Failure> {
    let bar = indicatif::ProgressBar::new(1)
        .with_style(indicatif::ProgressStyle::with_template(template)?);
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    Ok(bar.with_finish(indicatif::ProgressFinish::AndClear))
}
