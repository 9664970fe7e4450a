//! A guard with one slot and a long queue.

use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Waker};

use sideline::Guard;

pub fn poll(call: &mut (impl Future + Unpin)) {
    assert!(Pin::new(call).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

/// The first of the calls runs for ever, and the others wait.
pub fn fill(count: usize) -> (Guard, Vec<Option<impl Future + Unpin>>) {
    let guard = Guard::builder("t").concurrency(1..=1).max_waiting(count).build().unwrap();
    let call = |_| Some(guard.call(pending::<Result<(), ()>>));
    let mut calls: Vec<_> = (0..count).map(call).collect();
    calls.iter_mut().flatten().for_each(poll);
    (guard, calls)
}
