//! A stream's sequence numbers.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// A decimal of any length.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub(crate) struct Sequence(pub String);

impl Ord for Sequence {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, other] = [self, other].map(|sequence| sequence.0.trim_start_matches('0'));
        (own.len(), own).cmp(&(other.len(), other))
    }
}

impl PartialEq for Sequence {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl PartialOrd for Sequence {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
