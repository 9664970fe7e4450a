//! A seeded simulation of the whole crate, which checks the promises in the README.
//!
//! Each seed draws settings, a load and a run of mishaps. Sends go through a router in a storm,
//! a batch handler drains a queue, a redrive empties the side line, and then the guard that has
//! been through all that must drain a burst. `SIDELINE_SEEDS=10000` runs more seeds, and
//! `SIDELINE_SEED=7` one. It is inside the crate because only there can a freeze be staged.

mod batch;
mod calm;
mod storm;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use world::World;

use crate::guard::lock;
use crate::sim;

/// How often each thing happened over all seeds, which shows that the checks had something to check.
static TALLY: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

fn count(what: &str) {
    *lock(&TALLY).entry(what.into()).or_default() += 1;
}

async fn play(seed: u64) {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let world = World::new(rng);
    storm::send(&world, rng).await;
    batch::drain(&world, rng).await;
    calm::redrive(&world, rng).await;
    calm::burst(&world, rng).await;
}

#[test]
fn they_hold_on_every_seed() {
    let number = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    if let Some(seed) = number("SIDELINE_SEED") {
        return sim::run(play(seed));
    }
    let next = AtomicU64::new(0);
    let seeds = number("SIDELINE_SEEDS").unwrap_or(200);
    let broken = Mutex::new(Vec::new());
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|n| *n < seeds)
        {
            if catch_unwind(|| sim::run(play(seed))).is_err() {
                eprintln!("that was SIDELINE_SEED={seed}");
                lock(&broken).push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from))
            .for_each(|_| drop(scope.spawn(work)));
    });
    println!("{:#?}", lock(&TALLY));
    assert_eq!(*lock(&broken), [0; 0], "these seeds broke a promise");
    let ends = ["invoked", "handed back", "dropped", "panicked", "repeated", "redriven"];
    let reasons = ["breaker_open", "deadline", "fault", "function_error", "queue_full", "timeout"];
    let others = ["freeze", "clock jump", "record handled", "record diverted", "record given up"];
    for what in [&ends[..], &reasons, &others].concat() {
        assert!(lock(&TALLY).contains_key(what), "no seed had this: {what}");
    }
}
