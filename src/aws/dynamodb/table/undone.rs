//! The error of a batch.

use std::fmt;

use super::key::Item;
use crate::{AwsError, Error};

/// The part of a [`Table`](crate::Table)'s batch that was not done. No item is in its text.
#[derive(Clone)]
#[doc(alias("UnprocessedItems", "UnprocessedKeys"))]
pub struct Undone {
    pub(super) left: Vec<(Item, Error<AwsError>)>,
    pub(super) found: Vec<Item>,
}

impl Undone {
    /// Each item or key that was not done, with why, in the order given. It is never empty.
    pub fn left(&self) -> &[(Item, Error<AwsError>)] {
        &self.left
    }

    /// The items that a read did find.
    pub fn found(&self) -> &[Item] {
        &self.found
    }

    /// Takes the items or keys that were not done, ready to be tried again.
    pub fn into_left(self) -> Vec<Item> {
        self.left.into_iter().map(|(item, _)| item).collect()
    }
}

impl fmt::Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of the batch not done", self.left.len())?;
        match self.left.first() {
            Some((_, error)) => write!(f, "; the first: {error}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.left.first().map(|(_, error)| error);
        f.debug_struct("Undone").field("left", &self.left.len()).field("first", &first).finish()
    }
}

impl std::error::Error for Undone {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.left.first()?.1.source()
    }
}
