//! The error of every builder.

/// A setting is outside its range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` must be {range}")]
pub struct SettingsError {
    field: &'static str,
    range: &'static str,
}

pub(crate) fn require(
    holds: bool,
    field: &'static str,
    range: &'static str,
) -> Result<(), SettingsError> {
    if holds { Ok(()) } else { Err(SettingsError { field, range }) }
}
