//! Counts what happens over all seeds, which shows that the checks had something to check.

use std::collections::BTreeMap;

use crate::sync::{Mutex, lock};

pub(super) static COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

pub(super) fn count(what: &str) {
    *lock(&COUNTS).entry(what.into()).or_default() += 1;
}
