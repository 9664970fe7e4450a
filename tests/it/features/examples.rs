//! The examples that can be tested without an emulator.

#[expect(dead_code)]
#[path = "../../../examples/axum_service.rs"]
mod axum_service;
#[expect(dead_code)]
#[path = "../../../examples/http_handler.rs"]
mod http_handler;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use sideline::sim::Fault;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::features::attach_http::serve;
use crate::support::{ms, orders, runs_for, secs};

#[tokio::test]
async fn the_http_handler_serves_its_cache_while_its_server_hangs_or_resets_and_recovers_with_it() {
    const HANGS: u32 = 0;
    const RESETS: u32 = 1;
    /// One of those, or else the answer.
    static MOOD: AtomicU32 = AtomicU32::new(2);
    let (address, requests) = serve(b"\r\n\r\n", |mut stream| async move {
        match MOOD.load(Relaxed) {
            HANGS => drop(stream.read_u8().await),
            RESETS => stream.set_zero_linger().unwrap(),
            answer => {
                let reply = format!(
                    "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 1\r\n\r\n{answer}"
                );
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        }
    })
    .await;
    let rates = http_handler::Rates::new(&format!("http://{address}")).unwrap();
    let get = async || rates.clone().get().await.unwrap();
    assert_eq!(get().await.rates, "2");

    for (sickness, cached, recovered) in [(HANGS, "2", 3), (RESETS, "3", 4)] {
        MOOD.store(sickness, Relaxed);
        let before = requests.load(Relaxed);
        let answers = [get().await, get().await];
        assert!(answers.iter().all(|answer| answer.rates == cached && answer.stale.is_some()));
        assert_eq!(answers[1].stale.as_deref(), Some("the circuit breaker is open"));
        assert_eq!(requests.load(Relaxed) - before, 5);

        MOOD.store(recovered, Relaxed);
        sleep(secs(1)).await;
        assert_eq!(get().await.rates, recovered.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn the_axum_service_says_when_to_come_back_only_if_the_work_did_not_run() {
    let (_aws, function, lambda) = orders();
    let app = axum_service::app(&lambda, "orders").unwrap();
    let post = async || {
        let request = http::Request::post("/").body(axum::body::Body::from("{}")).unwrap();
        let response = app.clone().oneshot(request).await.unwrap();
        (response.status().as_u16(), response.headers().contains_key("retry-after"))
    };
    assert_eq!(post().await, (200, false));
    function.reserve(0);
    assert_eq!(post().await, (429, true));
    function.reserve(1).handler(runs_for(ms(1))).faults().share(1.0, Fault::LostReply);
    let mut answers = Vec::new();
    for _ in 0..400 {
        answers.push(post().await);
    }
    answers.dedup();
    assert_eq!(answers, [(502, false), (503, true)]);
}
