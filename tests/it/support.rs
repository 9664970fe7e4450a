//! What the tests share.

use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_types::body::SdkBody;
use sideline::{
    Builder, Envelope, Error, Guard, Invoker, KinesisSink, Routed, Router, RouterBuilder, Rule,
    S3Store, Settings, SqsSink, Unsent, Verdict, attach, sim,
};
use tokio::time::sleep;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, SubscriberExt};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn guard() -> Builder<Guard> {
    Guard::builder("target").seed(1)
}

pub type Outcome = Result<(), Error<Verdict>>;

/// A call whose every attempt takes `time` and ends in `result`.
pub fn call(
    guard: &Guard,
    time: Duration,
    result: Result<(), Verdict>,
) -> impl Future<Output = Outcome> + use<> {
    guard.call(move || attempt(time, result)).classify(|verdict| *verdict)
}

pub async fn attempt(time: Duration, result: Result<(), Verdict>) -> Result<(), Verdict> {
    if !time.is_zero() {
        sleep(time).await;
    }
    result
}

/// Starts `future` as a task, and lets it run until it has to wait.
pub async fn start<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    let task = tokio::spawn(future);
    tokio::task::yield_now().await;
    task
}

/// An error as a careless logger would print it: every source, in both forms.
pub fn everything_printed(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(|error| format!("{error} {error:?}\n")).collect()
}

/// A simulated account with one function, `orders`, and a plain client for it.
pub fn orders() -> (sim::Aws, sim::Function, aws_sdk_lambda::Client) {
    let aws = sim::Aws::new();
    let function = aws.function("orders");
    let client = aws_sdk_lambda::Client::new(&aws.config());
    (aws, function, client)
}

pub fn runs_for(time: Duration) -> impl FnMut(&[u8]) -> sim::Execution {
    move |_| sim::Execution::returns("{}").after(time)
}

/// A transport that gives set responses in order and then 200s, and keeps the requests.
#[derive(Clone, Debug, Default)]
pub struct Script(Arc<Mutex<(VecDeque<HttpResponse>, Vec<HttpRequest>)>>);

impl Script {
    pub fn then(&self, status: u16, headers: &[(&str, &str)], body: impl Into<SdkBody>) -> &Self {
        let mut response = HttpResponse::new(status.try_into().unwrap(), body.into());
        for (name, value) in headers {
            response.headers_mut().insert(name.to_string(), value.to_string());
        }
        self.0.lock().unwrap().0.push_back(response);
        self
    }

    /// An error in the JSON protocols.
    pub fn then_error(&self, status: u16, code: &str) -> &Self {
        self.then(status, &[], format!(r#"{{"__type":"com.amazonaws.test#{code}"}}"#))
    }

    pub fn requests<T>(&self, read: impl Fn(&HttpRequest) -> T) -> Vec<T> {
        self.0.lock().unwrap().1.iter().map(read).collect()
    }

    pub fn count(&self) -> usize {
        self.requests(|_| ()).len()
    }

    pub fn headers(&self, name: &str) -> Vec<String> {
        self.requests(|request| request.headers().get(name).unwrap_or_default().to_owned())
    }

    pub fn bodies(&self) -> Vec<serde_json::Value> {
        self.requests(|request| serde_json::from_slice(request.body().bytes().unwrap()).unwrap())
    }

    pub fn config(&self) -> SdkConfig {
        let connector = SharedHttpConnector::new(self.clone());
        let transport = http_client_fn(move |_, _| connector.clone());
        sim::Aws::new().config().into_builder().http_client(transport).build()
    }
}

impl HttpConnector for Script {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (responses, requests) = &mut *self.0.lock().unwrap();
        requests.push(request);
        let ok = || HttpResponse::new(200.try_into().unwrap(), SdkBody::empty());
        HttpConnectorFuture::ready(Ok(responses.pop_front().unwrap_or_else(ok)))
    }
}

/// The crate's log lines on this thread, as `LEVEL message field=value`.
#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<Vec<(tracing::Level, String)>>>);

impl Logs {
    pub fn capture() -> (Self, tracing::subscriber::DefaultGuard) {
        // With a lone subscriber, tracing takes any thread's lack of interest for everyone's.
        static SECOND: std::sync::LazyLock<tracing::Dispatch> = std::sync::LazyLock::new(|| {
            tracing_subscriber::registry().with(Logs::default()).into()
        });
        std::sync::LazyLock::force(&SECOND);
        let logs = Self::default();
        (logs.clone(), tracing::subscriber::set_default(tracing_subscriber::registry().with(logs)))
    }

    pub fn at_least(&self, level: tracing::Level) -> Vec<String> {
        let lines = self.0.lock().unwrap();
        lines
            .iter()
            .filter(|line| line.0 <= level)
            .map(|(level, text)| format!("{level}{text}"))
            .collect()
    }
}

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Logs {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("sideline")
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => write!(text, " {value:?}").unwrap(),
            name => write!(text, " {name}={value:?}").unwrap(),
        });
        self.0.lock().unwrap().push((*event.metadata().level(), text));
    }
}

/// A simulated account with a function and every kind of side line.
pub struct World {
    pub aws: sim::Aws,
    pub function: sim::Function,
    pub queue: sim::Queue,
    pub stream: sim::Stream,
    pub bucket: sim::Bucket,
    pub lambda: aws_sdk_lambda::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub kinesis: aws_sdk_kinesis::Client,
}

impl World {
    pub fn new() -> Self {
        Self::with(Settings::builder(), "side")
    }

    /// `settings` are those of the main line.
    pub fn with(settings: Builder<Settings>, queue: &str) -> Self {
        let (aws, function, lambda) = orders();
        let seeded = |settings: Builder<Settings>| settings.seed(1).build().unwrap();
        let sqs = aws_sdk_sqs::Client::new(&aws.config());
        let kinesis = aws_sdk_kinesis::Client::new(&aws.config());
        Self {
            function,
            queue: aws.queue(queue),
            stream: aws.stream("side"),
            bucket: aws.bucket("overflow"),
            lambda: attach!(aws_sdk_lambda, lambda, seeded(settings)),
            sqs: attach!(aws_sdk_sqs, sqs, seeded(Settings::builder())),
            kinesis: attach!(aws_sdk_kinesis, kinesis, seeded(Settings::builder())),
            aws,
        }
    }

    pub fn invoker(&self) -> Invoker {
        Invoker::new(&self.lambda, "orders")
    }

    pub fn store(&self) -> S3Store {
        S3Store::new(&aws_sdk_s3::Client::new(&self.aws.config()), "overflow")
    }

    /// A router whose side line is the queue.
    pub fn router(&self) -> RouterBuilder {
        Router::builder(self.invoker(), SqsSink::new(&self.sqs, self.queue.url()))
    }

    /// A router whose side line is the stream.
    pub fn stream_router(&self) -> RouterBuilder {
        Router::builder(self.invoker(), KinesisSink::new(&self.kinesis, "side"))
    }

    /// What is on the queue and the stream.
    pub fn envelopes(&self) -> Vec<Envelope> {
        let bodies =
            self.queue.messages().into_iter().map(String::into_bytes).chain(self.stream.records());
        bodies.map(|body| Envelope::decode(body).unwrap()).collect()
    }
}

/// A router that diverts everything.
pub fn diverting(router: RouterBuilder) -> Router {
    router.divert_if(Rule::when("test", |_| true)).build().unwrap()
}

/// `invoked`, the reason for a diversion, or `handed back`.
pub fn fate(sent: &Result<Routed, Unsent>) -> &str {
    match sent {
        Ok(Routed::Invoked(_)) => "invoked",
        Ok(Routed::Diverted(receipt)) => receipt.reason(),
        Err(_) => "handed back",
    }
}

pub const MIB: usize = 1024 * 1024;

/// A JSON string of this many bytes.
pub fn json_of(bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(bytes - 2))
}
