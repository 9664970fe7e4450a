//! The size and start-up of a Lambda function that invokes another, with and without the crate.
//!
//! A server on loopback plays both Lambda's runtime API and the other function.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::State;
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::case::{median, runtime};

pub fn print() {
    let functions =
        [("the SDK alone", "plain_function"), ("**with sideline**", "guarded_function")];
    println!(
        "| A function | MB, stripped | ms until it asks for an event | ms until its first reply |"
    );
    println!("| --- | --: | --: | --: |");
    for (name, binary) in functions {
        let built = std::env::current_exe().unwrap().with_file_name(binary);
        let stripped = built.with_extension("stripped");
        assert!(
            Command::new("strip").arg("-o").args([&stripped, &built]).status().unwrap().success()
        );
        let size = stripped.metadata().unwrap().len() as f64 / 1e6;
        let runs = [(); 101].map(|()| runtime().block_on(start(&stripped)));
        let [ready, replied] = [0, 1].map(|n| median(runs.map(|run| run[n]).into()));
        println!("| {name} | {size:.2} | {ready:.1} | {replied:.1} |");
    }
}

async fn start(binary: &Path) -> [f64; 2] {
    type Steps = State<UnboundedSender<&'static str>>;
    let next = async |steps: Steps| {
        let _ = steps.send("next");
        let deadline = SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(30);
        let headers = [
            ("lambda-runtime-aws-request-id", "1".into()),
            ("lambda-runtime-deadline-ms", deadline.as_millis().to_string()),
            ("lambda-runtime-invoked-function-arn", "f".into()),
        ];
        (headers, "{}")
    };
    let (steps, mut seen) = unbounded_channel();
    let app = axum::Router::new()
        .route("/2018-06-01/runtime/invocation/next", get(next))
        .route(
            "/2018-06-01/runtime/invocation/1/response",
            post(async |steps: Steps| _ = steps.send("reply")),
        )
        .route("/2015-03-31/functions/orders/invocations", post(async || "{}"))
        .with_state(steps);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, app).into_future());

    let begun = Instant::now();
    let mut function = Command::new(binary)
        .env_clear()
        .envs([
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_REGION", "us-east-1"),
        ])
        .envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")])
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_ENDPOINT_URL", format!("http://{address}"))
        .env("AWS_LAMBDA_RUNTIME_API", address)
        .envs([("AWS_LAMBDA_FUNCTION_NAME", "f"), ("AWS_LAMBDA_FUNCTION_VERSION", "1")])
        .env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128")
        .spawn()
        .unwrap();
    let mut step = async || {
        let step = tokio::time::timeout(Duration::from_secs(10), seen.recv()).await;
        (step.ok().flatten(), begun.elapsed().as_secs_f64() * 1e3)
    };
    let (first, ready) = step().await;
    let (second, replied) = step().await;
    function.kill().and_then(|()| function.wait()).unwrap();
    assert_eq!((first, second), (Some("next"), Some("reply")));
    [ready, replied]
}
