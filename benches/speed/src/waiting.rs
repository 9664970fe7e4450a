//! What a call costs while it waits in the queue.

use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Instant;

use sideline::{Call, Guard};

use crate::case::{median, runtime};

pub fn print() {
    println!("| Waiting calls | ns to join | ns to leave in turn | ns to cancel | Bytes each |");
    println!("| --: | --: | --: | --: | --: |");
    for calls in [10_000, 100_000, 1_000_000] {
        let runs = [(); 5].map(|()| measure(calls));
        let [join, leave, cancel, bytes] =
            [0, 1, 2, 3].map(|n| median(runs.map(|run| run[n]).into()));
        println!("| {calls} | {join:.0} | {leave:.0} | {cancel:.0} | {bytes:.0} |");
    }
}

/// Half of the calls get their turn, and then every other one of the rest is cancelled.
fn measure(count: usize) -> [f64; 4] {
    let runtime = runtime();
    let (_entered, mut context) = (runtime.enter(), Context::from_waker(Waker::noop()));
    let guard = Guard::builder("t").concurrency(1..=1).max_waiting(count).build().unwrap();
    let mut poll =
        |call: &mut Call<_, _, _>| assert!(Pin::new(call).poll(&mut context).is_pending());
    let each = |begun: Instant, calls: usize| begun.elapsed().as_nanos() as f64 / calls as f64;

    let (mut calls, begun) = (Vec::new(), Instant::now());
    let heap = allocation_counter::measure(|| {
        calls = (0..count).map(|_| Some(guard.call(pending::<Result<(), ()>>))).collect();
        calls.iter_mut().flatten().for_each(&mut poll);
    });
    let join = each(begun, count);

    let begun = Instant::now();
    for running in 0..count / 2 {
        calls[running] = None;
        calls[running + 1].iter_mut().for_each(&mut poll);
    }
    let leave = each(begun, count / 2);

    let begun = Instant::now();
    calls[count / 2 + 1..].iter_mut().step_by(2).for_each(|call| *call = None);
    let cancel = each(begun, count / 4);

    assert_eq!((guard.stats().in_flight, guard.stats().waiting), (1, count / 4 - 1));
    [join, leave, cancel, heap.bytes_current as f64 / count as f64]
}
