//! Interprets the errors and numbers in the SDK's responses.

use crate::{AwsError, Error};

pub(super) fn is_not_found<T>(result: &Result<T, Error<AwsError>>) -> bool {
    matches!(
        result.as_ref().err().and_then(Error::last),
        Some(AwsError::Service { status: 404, .. })
    )
}

/// The SDK gives counts as `i32`. A negative one becomes zero.
pub(super) fn non_negative(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}
