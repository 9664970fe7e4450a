//! A million sends through a router and the real SDK, on a multi-threaded runtime, to a server on
//! loopback that throttles, fails, hangs and hangs up. It panics if a promise is broken.
//!
//! `soak 50000` makes fewer. It reads its memory from `/proc`, so it needs Linux.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::time::{Duration, Instant};

use aws_sdk_lambda::config::{BehaviorVersion, Credentials, Region};
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use sideline::{
    Envelope, Invoker, Parcel, Request, Routed, Router, Rule, Settings, Sink, SinkError,
};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const SLOTS: usize = 50;
const CALLERS: usize = 200;

/// The last second of each half minute is an outage.
const OUTAGE_EVERY: u64 = 30;

struct World {
    begun: Instant,
    slots: Semaphore,
    /// For each payload, how often the function ran it, and how often the side line took it.
    runs: Vec<AtomicU8>,
    diverted: Vec<AtomicU8>,
    sent: AtomicUsize,
    /// Sends that were invoked, diverted, handed back and dropped.
    ends: [AtomicUsize; 4],
}

#[tokio::main(flavor = "multi_thread", worker_threads = 4)]
async fn main() {
    let calls = std::env::args().nth(1).map_or(1_000_000, |calls| calls.parse().unwrap());
    // Written now, so that their pages do not count as growth.
    let counters = || (0..calls).map(|_| AtomicU8::new(std::hint::black_box(0))).collect();
    let world: &World = Box::leak(Box::new(World {
        begun: Instant::now(),
        slots: Semaphore::new(SLOTS),
        runs: counters(),
        diverted: counters(),
        sent: AtomicUsize::new(0),
        ends: Default::default(),
    }));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = aws_sdk_lambda::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "static"))
        .endpoint_url(format!("http://{}", listener.local_addr().unwrap()));
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let app = axum::Router::new().fallback(function).with_state(world);
    tokio::spawn(axum::serve(listener, app).into_future());

    let settings = Settings::builder().attempt_timeout(Duration::from_millis(500)).build().unwrap();
    let lambda = aws_sdk_lambda::Client::from_conf(config.build());
    let invoker = Invoker::new(&sideline::attach!(aws_sdk_lambda, lambda, settings), "f");
    let router = Router::builder(invoker.clone(), world)
        .key_by(|request| Some(number(request.payload()).to_string()))
        .divert_if(Rule::anomalous())
        .build()
        .unwrap();
    let callers = (0..CALLERS).map(|_| tokio::spawn(caller(world, router.clone())));
    let callers = futures_util::future::try_join_all(callers);
    let mut memory = Vec::new();
    for tenth in 1..=10 {
        while world.sent.load(Relaxed) < calls / 10 * tenth {
            sleep(Duration::from_millis(50)).await;
        }
        memory.push(resident_mebibytes());
    }
    callers.await.unwrap();

    let stats = invoker.guard().unwrap().stats();
    let ends = &world.ends;
    println!("{calls} sends in {:.0?}", world.begun.elapsed());
    println!("Invoked, diverted, handed back, dropped: {ends:?}\n{stats:?}");
    println!("Resident MiB after each tenth: {memory:.1?}");
    assert_eq!(ends.iter().map(|end| end.load(Relaxed)).sum::<usize>(), calls);
    assert_eq!((stats.in_flight, stats.waiting), (0, 0));
    let twice = |n: &usize| !is_repeatable(*n) && world.runs[*n].load(Relaxed) > 1;
    assert_eq!((0..calls).find(twice), None, "a payload ran twice");
    assert!(memory[9] < memory[4] * 1.1, "memory still grew in the second half");
}

async fn caller(world: &World, router: Router) {
    let numbers = std::iter::repeat_with(|| world.sent.fetch_add(1, Relaxed));
    for n in numbers.take_while(|n| *n < world.runs.len()) {
        let send = router.send(Request::new(n.to_string()).repeatable(is_repeatable(n)));
        let patience = if n % 199 == 0 { fastrand::u64(..50) } else { u64::MAX };
        let end = match timeout(Duration::from_millis(patience), send).await {
            Ok(Ok(Routed::Invoked(reply))) => {
                assert_eq!(number(reply.payload()), n);
                0
            }
            Ok(Ok(Routed::Diverted(receipt))) => {
                assert_eq!(world.diverted[n].load(Relaxed), 1);
                // Or an open breaker would use up the calls without a request.
                if let Some(wait) = receipt.main_line_error().and_then(|error| error.retry_after())
                {
                    sleep(wait).await;
                }
                1
            }
            Ok(Err(unsent)) => {
                assert_eq!(number(unsent.payload()), n);
                assert!(unsent.may_have_run() || world.runs[n].load(Relaxed) == 0);
                2
            }
            Err(_) => 3,
        };
        world.ends[end].fetch_add(1, Relaxed);
    }
}

async fn function(State(world): State<&'static World>, payload: String) -> Response {
    let Ok(_slot) = world.slots.try_acquire() else {
        let reason = r#"{"Reason":"ReservedFunctionConcurrentInvocationLimitExceeded"}"#;
        let code = [("x-amzn-errortype", "TooManyRequestsException")];
        return (StatusCode::TOO_MANY_REQUESTS, code, reason).into_response();
    };
    if (world.begun.elapsed().as_secs() + 1).is_multiple_of(OUTAGE_EVERY) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    world.runs[number(payload.as_bytes())].fetch_add(1, Relaxed);
    sleep(Duration::from_millis(fastrand::u64(2..12))).await;
    match fastrand::u32(..1000) {
        0 => std::future::pending().await,
        1..3 => {
            let broken = async { Err::<String, _>(std::io::Error::other("hung up")) };
            Body::from_stream(futures_util::stream::once(broken)).into_response()
        }
        3..10 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        10..20 => ([("x-amz-function-error", "Unhandled")], "{}").into_response(),
        _ => payload.into_response(),
    }
}

impl Sink for &'static World {
    fn max_size(&self) -> usize {
        usize::MAX
    }

    async fn send(&self, parcel: Parcel<'_>) -> Result<(), SinkError> {
        if fastrand::u32(..100) == 0 {
            return Err("the side line is down".into());
        }
        let envelope = Envelope::decode(parcel.body)?;
        self.diverted[number(envelope.payload().unwrap())].fetch_add(1, Relaxed);
        Ok(())
    }
}

fn number(payload: &[u8]) -> usize {
    serde_json::from_slice(payload).unwrap()
}

fn is_repeatable(n: usize) -> bool {
    n.is_multiple_of(2)
}

fn resident_mebibytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}
