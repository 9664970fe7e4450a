//! Any side-line message gives envelopes that hold their payloads, or an error.
#![no_main]

use futures_util::FutureExt;
use sideline::Reader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Reader::new().read(bytes).now_or_never().expect("this reader fetches nothing") {
        Ok(envelopes) => assert!(envelopes.iter().all(|envelope| envelope.payload().is_some())),
        Err(error) => assert!(error.to_string().len() < 300, "it may quote its input: {error}"),
    }
});
