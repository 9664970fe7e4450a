//! Runs the package in `benches/speed`, which is built without the features of tokio that tests turn on.
//!
//! `cargo bench --bench cost -- calls sdk` prints only those tables.

use std::process::Command;

fn main() {
    let cargo = |verb| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([verb, "--release", "--locked", "--package", "speed"]);
        cargo.args(["--target-dir", "target/speed"]);
        cargo
    };
    let tables = std::env::args().skip(1).filter(|name| !name.starts_with('-'));
    assert!(cargo("build").status().unwrap().success());
    assert!(cargo("run").arg("--").args(tables).status().unwrap().success());
}
