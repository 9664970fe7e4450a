//! The crate's mutex. The loom models replace it with loom's.
//!
//! It is parking_lot's, which governor brings in anyway. Every holder leaves its data consistent even
//! if it panics, so the standard mutex's checks for poison would only add to the cost of each call.

#[cfg(all(test, loom))]
pub(crate) use loom::sync::{Mutex, MutexGuard};
#[cfg(not(all(test, loom)))]
pub(crate) use parking_lot::{Mutex, MutexGuard};

#[cfg(not(all(test, loom)))]
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}

#[cfg(all(test, loom))]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a model ends at its first panic")
}
