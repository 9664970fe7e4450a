//! Any file gives calls in order and within the limits, or a short error that is safe to print.
#![no_main]

use std::time::Duration;

use sideline::sim::Trace;

const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Trace::read(bytes).as_ref().map(Trace::calls) {
        Ok(calls) => {
            assert_eq!(calls[0].0, Duration::ZERO);
            assert!(calls.is_sorted_by_key(|call| call.0));
            assert!(calls.iter().all(|(arrival, duration)| *arrival.max(duration) <= YEAR));
        }
        Err(error) => {
            let message = error.to_string();
            assert!(message.len() < 1000 && !message.contains(char::is_control), "{message:?}");
        }
    }
});
