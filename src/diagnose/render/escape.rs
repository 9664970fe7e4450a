//! Makes text from an account safe to show in a terminal or on a page.

/// `text` with nothing in it that a terminal would obey.
pub(super) fn terminal_safe(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { '\u{FFFD}' } else { c }).collect()
}

pub(super) fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
