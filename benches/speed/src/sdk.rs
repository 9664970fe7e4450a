//! An invoke through the real SDK, on a transport that answers at once.

use aws_sdk_lambda::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::{Client, Config};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use bytes::Bytes;
use sideline::{Invoker, LambdaSink, Routed, Router, Rule};

use crate::case::{Calls, Case, looped, nanoseconds};

const SMALL: usize = 100;
const LARGE: usize = 6 * 1024 * 1024;

pub const CASES: &[Case] = &[
    Case { name: "the plain SDK", set_up: || WAYS[0](SMALL) },
    Case { name: "`attach!`", set_up: || WAYS[1](SMALL) },
    Case { name: "`Invoker`", set_up: || WAYS[2](SMALL) },
    Case { name: "`Router`, with the learned rules", set_up: || WAYS[3](SMALL) },
];

/// The same, for a payload of any size.
const WAYS: [fn(usize) -> Calls; 4] = [
    |size| through(client(), size),
    |size| through(sideline::attach!(aws_sdk_lambda, client()), size),
    |size| {
        let invoker = Invoker::new(&client(), "f");
        let payload = payload(size);
        looped(async move || drop(invoker.invoke(payload.clone()).await.unwrap()))
    },
    |size| {
        let main = Invoker::new(&client(), "f");
        let side = LambdaSink::new(&client(), "side");
        let router = Router::builder(main, side).key_by(|_| Some("k".into()));
        let router = router.divert_if(Rule::anomalous()).build().unwrap();
        let payload = payload(size);
        looped(async move || {
            assert!(matches!(router.send(payload.clone()).await, Ok(Routed::Invoked(_))))
        })
    },
];

pub fn print() {
    println!(
        "| An invoke | Instructions | Over the plain SDK | µs | Allocations | KiB allocated for 6 MiB |"
    );
    println!("| --- | --: | --: | --: | --: | --: |");
    let mut plain = None;
    for ((case, way), time) in CASES.iter().zip(WAYS).zip(nanoseconds(CASES, 1000, 1)) {
        let instructions = case.instructions(500);
        let large = way(LARGE);
        let bytes = |calls| allocation_counter::measure(|| large(calls)).bytes_total as f64;
        large(1);
        println!(
            "| {} | {instructions:.0} | {:.1}% | {:.1} | {:.0} | {:.0} |",
            case.name,
            (instructions / *plain.get_or_insert(instructions) - 1.0) * 100.0,
            time / 1e3,
            case.allocations(100),
            (bytes(2) - bytes(1)) / 1024.0,
        );
    }
}

fn payload(size: usize) -> Bytes {
    vec![b'1'; size].into()
}

fn through(client: Client, size: usize) -> Calls {
    let payload = payload(size);
    looped(async move || {
        let payload = Blob::from_maybe_shared(payload.clone());
        client.invoke().function_name("f").payload(payload).send().await.unwrap();
    })
}

fn client() -> Client {
    #[derive(Debug)]
    struct Instantly;

    impl HttpConnector for Instantly {
        fn call(&self, _: HttpRequest) -> HttpConnectorFuture {
            HttpConnectorFuture::ready(Ok(HttpResponse::new(200.try_into().unwrap(), "{}".into())))
        }
    }

    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "static"))
        .http_client(http_client_fn(|_, _| SharedHttpConnector::new(Instantly)));
    Client::from_conf(config.build())
}
