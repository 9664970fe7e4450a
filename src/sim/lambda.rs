//! Lambda's Invoke, with the limits that throttle it.

use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde_json::json;

use super::capacity::{Capacity, Slots};
use super::meter::Minute;
use super::wire::{self, Answer};
use super::{Clock, Faults, Registry};
use crate::aws::invoker::{MAX_ASYNC_PAYLOAD, MAX_PAYLOAD};
use crate::guard::{lock, now};
use crate::policy::after;
use crate::policy::backoff::Backoff;

/// How Lambda waits for room to run an asynchronous event, and for how long in all.
const EVENT_BACKOFF: Backoff =
    Backoff { base: Duration::from_secs(1), cap: Duration::from_secs(300) };
const MAX_EVENT_AGE: Duration = Duration::from_secs(6 * 3600);

type Handler = Box<dyn FnMut(&[u8]) -> Execution + Send>;

/// What a simulated function does with one payload.
#[derive(Clone, Debug)]
#[must_use]
pub struct Execution {
    reply: Bytes,
    failed: bool,
    duration: Duration,
}

impl Execution {
    /// Returns `reply` at once.
    pub fn returns(reply: impl Into<Bytes>) -> Self {
        Self { reply: reply.into(), failed: false, duration: Duration::ZERO }
    }

    /// Fails at once with this `errorType` and `errorMessage`.
    pub fn fails(error_type: &str, message: &str) -> Self {
        let reply = json!({ "errorType": error_type, "errorMessage": message }).to_string();
        Self { failed: true, ..Self::returns(reply) }
    }

    /// Holds its slot for `duration` first, even if the caller leaves.
    pub fn after(mut self, duration: Duration) -> Self {
        self.duration = duration;
        self
    }
}

/// What a simulated function has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionStats {
    /// Requests, whatever came of them.
    pub requests: u64,
    /// Executions started.
    pub executions: u64,
    /// Executions that fail.
    pub errors: u64,
    /// Requests, and tries at asynchronous events, that met a limit.
    pub throttles: u64,
    /// The most executions at once. Each of them needed a cold start.
    pub peak_concurrency: u32,
}

/// A simulated function. Clones share it, and it can be changed while it is called.
#[derive(Clone)]
pub struct Function {
    shared: Arc<Shared>,
    capacity: Arc<Mutex<Capacity>>,
}

struct Shared {
    name: String,
    handler: Mutex<Handler>,
    faults: Faults,
}

impl Function {
    /// Sets the reserved concurrency, or with `None` removes it.
    pub fn reserve(&self, concurrency: impl Into<Option<u32>>) -> &Self {
        self.with_slots(|slots| slots.reserved = concurrency.into());
        self
    }

    /// Sets the time that a new environment takes to start. The default is none.
    pub fn cold_start(&self, time: Duration) -> &Self {
        self.with_slots(|slots| slots.cold_start = time);
        self
    }

    /// Sets what the function does. It is called as each execution starts.
    pub fn handler(&self, handler: impl FnMut(&[u8]) -> Execution + Send + 'static) -> &Self {
        *lock(&self.shared.handler) = Box::new(handler);
        self
    }

    /// The faults in front of the function.
    pub fn faults(&self) -> &Faults {
        &self.shared.faults
    }

    /// What the function has seen so far.
    pub fn stats(&self) -> FunctionStats {
        FunctionStats { requests: self.faults().requests(), ..self.with_slots(|slots| slots.stats) }
    }

    fn with_slots<R>(&self, act: impl FnOnce(&mut Slots) -> R) -> R {
        act(lock(&self.capacity).functions.entry(self.name().into()).or_default())
    }

    async fn invoke(&self, request: &HttpRequest) -> HttpResponse {
        let payload = wire::body(request);
        let kind = request.headers().get("x-amz-invocation-type");
        let limit = if kind == Some("Event") { MAX_ASYNC_PAYLOAD } else { MAX_PAYLOAD };
        if payload.len() > limit {
            return wire::error(413, "RequestEntityTooLargeException", "the payload is too large");
        }
        if !payload.is_empty() && serde_json::from_slice::<IgnoredAny>(payload).is_err() {
            // Lambda quotes the payload here, too.
            let start = String::from_utf8_lossy(&payload[..payload.len().min(64)]);
            return wire::error(
                400,
                "InvalidRequestContentException",
                &format!("not JSON: {start}"),
            );
        }
        match kind {
            Some("DryRun") => wire::response(204, ""),
            Some("Event") => {
                tokio::spawn(self.clone().run_event(payload.to_vec()));
                wire::response(202, "")
            }
            _ => self.run_now(payload).await,
        }
    }

    async fn run_now(&self, payload: &[u8]) -> HttpResponse {
        let (execution, end) = match self.start(now(), true, || lock(&self.shared.handler)(payload))
        {
            Ok(started) => started,
            Err(reason) => {
                let body = json!({ "Reason": reason, "Type": "User", "message": "Rate Exceeded." });
                return wire::error_with(429, "TooManyRequestsException", body);
            }
        };
        tokio::time::sleep_until(end.into()).await;
        let mut response = wire::response(200, execution.reply);
        response.headers_mut().insert("x-amz-executed-version", "$LATEST");
        if execution.failed {
            response.headers_mut().insert("x-amz-function-error", "Unhandled");
        }
        response
    }

    async fn run_event(self, payload: Vec<u8>) {
        let expires = after(now(), MAX_EVENT_AGE);
        self.meter(now(), |minute| minute.async_events += 1);
        for tries in 0.. {
            let switched_off = self.with_slots(|slots| slots.reserved == Some(0));
            let execute = || lock(&self.shared.handler)(&payload);
            if self.start(now(), false, execute).is_ok() || switched_off || now() >= expires {
                break;
            }
            tokio::time::sleep(EVENT_BACKOFF.ceiling(tries)).await;
        }
    }

    /// Starts an execution and says when it ends, or gives the reason for a throttle.
    pub(super) fn start(
        &self,
        now: Instant,
        synchronous: bool,
        execute: impl FnOnce() -> Execution,
    ) -> Result<(Execution, Instant), &'static str> {
        let delay = lock(&self.capacity).admit(&self.shared.name, synchronous, now)?;
        let execution = execute();
        let end = after(now, delay.saturating_add(execution.duration));
        self.with_slots(|slots| {
            slots.ends.push(Reverse(end));
            slots.stats.errors += u64::from(execution.failed);
        });
        self.meter(now, |minute| {
            minute.errors += u32::from(execution.failed);
            minute.total_ms += execution.duration.as_secs_f64() * 1000.0;
        });
        Ok((execution, end))
    }

    pub(super) fn name(&self) -> &str {
        &self.shared.name
    }

    pub(super) fn meter(&self, now: Instant, count: impl Fn(&mut Minute)) {
        lock(&self.capacity).meter(self.name(), now, count);
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.shared.name).finish()
    }
}

pub(super) struct Account {
    functions: Registry<Function>,
    pub capacity: Arc<Mutex<Capacity>>,
}

impl Account {
    pub fn new(clock: Clock) -> Self {
        Self {
            functions: Registry::default(),
            capacity: Arc::new(Mutex::new(Capacity::new(clock))),
        }
    }

    pub fn set_limit(&self, limit: u32) {
        lock(&self.capacity).limit = limit;
    }

    pub fn function(&self, name: &str) -> Function {
        lock(&self.capacity).functions.entry(name.into()).or_default();
        self.functions.get_or_add(name, || {
            let echo = |payload: &[u8]| {
                Execution::returns(payload.to_vec()).after(Duration::from_millis(100))
            };
            let handler: Mutex<Handler> = Mutex::new(Box::new(echo));
            let shared = Arc::new(Shared { name: name.into(), handler, faults: Faults::new() });
            Function { shared, capacity: self.capacity.clone() }
        })
    }

    pub async fn serve(&self, request: &HttpRequest) -> Answer {
        let path = request.uri().split_once("/functions/").map(|(_, path)| path);
        let Some((name, _)) = path.and_then(|path| path.split_once("/invocations")) else {
            return Ok(wire::not_modelled(request.uri()));
        };
        let name = percent_decode_str(name).decode_utf8_lossy();
        match self.functions.get(crate::aws::target::split("Lambda", &name).1) {
            Some(function) => function.faults().around(function.invoke(request)).await,
            None => {
                Ok(wire::error(404, "ResourceNotFoundException", &format!("no function {name}")))
            }
        }
    }
}
