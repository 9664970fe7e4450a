//! One way to make a call, and how it is measured.

use std::process::Command;
use std::sync::Barrier;
use std::time::Instant;

use tokio::runtime::{Builder, Runtime};

/// Makes so many calls. Threads that run it at once share one guard or one stack.
pub type Calls = Box<dyn Fn(u32) + Sync>;

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub set_up: fn() -> Calls,
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Each thread calls its own clone of `call` in a loop.
pub fn looped(call: impl AsyncFnMut() + Clone + Sync + 'static) -> Calls {
    Box::new(move |calls| {
        let mut call = call.clone();
        runtime().block_on(async {
            for _ in 0..calls {
                call().await;
            }
        });
    })
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// What a call of each case takes as its thread sees it: the median of 41 runs, made in turns.
pub fn nanoseconds(cases: &[Case], calls: u32, threads: usize) -> Vec<f64> {
    let round = |_| cases.iter().map(|case| case.nanoseconds(calls, threads)).collect();
    let rounds: Vec<Vec<_>> = (0..41).map(round).collect();
    (0..cases.len()).map(|n| median(rounds.iter().map(|round| round[n]).collect())).collect()
}

impl Case {
    /// The difference between two runs, which leaves out setting up.
    pub fn instructions(self, calls: u32) -> f64 {
        let count = |calls: u32| -> f64 {
            let output = Command::new("valgrind")
                .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
                .arg(std::env::current_exe().unwrap())
                .args(["--only", self.name, &calls.to_string()])
                .output()
                .expect("counting instructions needs valgrind");
            let log = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{log}");
            log.lines().find_map(|line| line.split_once("Collected : ")?.1.parse().ok()).unwrap()
        };
        (count(2 * calls) - count(calls)) / f64::from(calls)
    }

    pub fn allocations(self, calls: u32) -> f64 {
        let count = |calls| {
            let run = (self.set_up)();
            allocation_counter::measure(|| run(calls)).count_total as f64
        };
        ((count(2 * calls) - count(calls)) / f64::from(calls)).max(0.0)
    }

    fn nanoseconds(self, calls: u32, threads: usize) -> f64 {
        let run = (self.set_up)();
        let start = Barrier::new(threads);
        let timed = || {
            start.wait();
            let begun = Instant::now();
            run(calls);
            begun.elapsed().as_nanos() as f64
        };
        let total: f64 = std::thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|_| scope.spawn(timed)).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        total / threads as f64 / f64::from(calls)
    }
}
