//! Prints the nanoseconds that it takes to join the queue, to leave it in turn, and to cancel.
//!
//! It is a binary apart, because the allocator that counts for the others copies whatever grows.

#[path = "../queue.rs"]
mod queue;

use std::time::Instant;

fn main() {
    let count = std::env::args().nth(1).unwrap().parse().unwrap();
    let each = |begun: Instant, calls: usize| begun.elapsed().as_nanos() as f64 / calls as f64;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _entered = runtime.enter();
    let begun = Instant::now();
    let (guard, mut calls) = queue::fill(count);
    let join = each(begun, count);

    let begun = Instant::now();
    for running in 0..count / 2 {
        calls[running] = None;
        calls[running + 1].iter_mut().for_each(queue::poll);
    }
    let leave = each(begun, count / 2);

    let begun = Instant::now();
    calls[count / 2 + 1..].iter_mut().step_by(2).for_each(|call| *call = None);
    let cancel = each(begun, count / 4);

    assert_eq!((guard.stats().in_flight, guard.stats().waiting), (1, count / 4 - 1));
    println!("[{join}, {leave}, {cancel}]");
}
