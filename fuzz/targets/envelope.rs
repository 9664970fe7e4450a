//! Any bytes decode or give an error, and any payload comes out of its envelope as it went in.
#![no_main]

use std::sync::{LazyLock, Mutex};

use futures_util::FutureExt;
use sideline::{Envelope, Invoker, Parcel, Router, Rule, Sink, SinkError, sim};

static LAST_BODY: Mutex<String> = Mutex::new(String::new());

struct Keep;

impl Sink for Keep {
    fn max_size(&self) -> usize {
        usize::MAX
    }

    async fn send(&self, parcel: Parcel<'_>) -> Result<(), SinkError> {
        *LAST_BODY.lock().unwrap() = parcel.body.into();
        Ok(())
    }
}

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let lambda = aws_sdk_lambda::Client::new(&sim::Aws::new().config());
    let router = Router::builder(Invoker::new(&lambda, "f"), Keep);
    router.divert_if(Rule::when("fuzz", |_| true)).build().unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let request = match Envelope::decode(bytes) {
        Ok(envelope) if envelope.hops() < 8 => envelope.to_request(bytes.to_vec()),
        Ok(_) => return,
        Err(error) => {
            assert!(error.to_string().len() < 300, "the error may quote its input: {error}");
            bytes.to_vec().into()
        }
    };
    ROUTER.send(request).now_or_never().unwrap().unwrap();
    let body = LAST_BODY.lock().unwrap().clone();
    assert_eq!(Envelope::decode(&body).unwrap().payload(), Some(bytes));
    assert!(!body.contains(|c| matches!(c, ..' ' | '\u{FFFE}' | '\u{FFFF}')), "SQS forbids it");
});
