//! Writes AWS CLI commands that are safe to paste into a shell.

use super::escape::terminal_safe;

/// An `aws` command, each of whose words a shell takes as text.
pub(in crate::diagnose) fn aws_command(
    region: &str,
    command: &str,
    options: &[(&str, &str)],
) -> String {
    let mut line = format!("aws {command}");
    for (name, value) in options.iter().chain(&[("region", region)]) {
        let value = terminal_safe(value);
        let quoted = shlex::try_quote(&value).unwrap_or_default();
        line += &format!(" --{name} {quoted}");
    }
    line
}
