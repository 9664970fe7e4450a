//! Every test that goes through the public API, in one binary.

#[cfg(all(feature = "cli", feature = "handler", feature = "tower"))]
mod features;
mod guard;
mod imports;
mod manifest;
#[cfg(all(feature = "cli", feature = "handler", feature = "tower"))]
#[path = "../scenario/mod.rs"]
mod scenario;
mod support;

#[cfg(not(all(feature = "cli", feature = "handler", feature = "tower")))]
#[test]
#[ignore = "most tests need more features: run scripts/test"]
fn features() {
    panic!("these tests need the features `cli`, `handler` and `tower`");
}
