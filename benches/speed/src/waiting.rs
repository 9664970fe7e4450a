//! What a call costs while it waits in the queue.

use std::process::Command;

use crate::case::{median, runtime};
use crate::queue;

pub fn print() {
    println!("| Waiting calls | ns to join | ns to leave in turn | ns to cancel | Bytes each |");
    println!("| --: | --: | --: | --: | --: |");
    let runtime = runtime();
    let timer = std::env::current_exe().unwrap().with_file_name("waiting");
    let _entered = runtime.enter();
    for calls in [10_000, 100_000, 1_000_000] {
        let runs = [(); 5].map(|()| -> [f64; 3] {
            let output = Command::new(&timer).arg(calls.to_string()).output().unwrap();
            serde_json::from_slice(&output.stdout).unwrap()
        });
        let [join, leave, cancel] = [0, 1, 2].map(|n| median(runs.map(|run| run[n]).into()));
        let mut held = None;
        let heap = allocation_counter::measure(|| held = Some(queue::fill(calls)));
        let bytes = heap.bytes_current as f64 / calls as f64;
        println!("| {calls} | {join:.0} | {leave:.0} | {cancel:.0} | {bytes:.0} |");
    }
}
