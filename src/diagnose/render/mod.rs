//! Presents results, in a terminal or on a page.

mod chart;
mod escape;
pub(super) mod html;
pub(super) mod shell;
mod terminal;
mod time;
mod wording;
