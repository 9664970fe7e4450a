//! Looks up simulated resources by name.

use std::collections::HashMap;

use crate::sync::{Mutex, lock};

/// The resources of one service, by name.
pub(super) struct Registry<T>(Mutex<HashMap<String, T>>);

impl<T: Clone> Registry<T> {
    pub fn get(&self, name: &str) -> Option<T> {
        lock(&self.0).get(name).cloned()
    }

    pub fn get_or_add(&self, name: &str, new: impl FnOnce() -> T) -> T {
        lock(&self.0).entry(name.into()).or_insert_with(new).clone()
    }
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
