//! Runs the records of one batch.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lambda_runtime::{Context, Error as BoxError, LambdaEvent};
use serde_json::Value;
use tokio::time::{timeout, timeout_at};

use super::order::Order;
use super::reply::{BatchError, BatchReply};
use super::{Batch, Mapping};
use crate::aws::hops;
use crate::guard::trouble::Trouble;
use crate::guard::{lock, now};
use crate::handler::scoped::scope_of;
use crate::policy::latency::Latency;
use crate::policy::{FOREVER, after};
use crate::route::envelope::{Cause, Draft};
use crate::route::record::{Kind, group, sent_at};
use crate::route::side_line::Ruling;
use crate::{BreakerState, CallOptions, Envelope, Request, Scope, SideLine};

/// Why one record was not handled.
pub(crate) struct Problem {
    reason: &'static str,
    error: BoxError,
}

impl Problem {
    pub fn failed(error: BoxError) -> Self {
        Self { reason: "function_error", error }
    }

    pub fn unreadable(error: impl Into<BoxError>) -> Self {
        Self { reason: "unreadable", error: error.into() }
    }
}

impl Batch {
    /// Gives `work` each record with its payload, and answers for the batch.
    pub(crate) async fn process<W, Fut>(
        &self,
        event: LambdaEvent<Value>,
        work: W,
    ) -> Result<BatchReply, BatchError>
    where
        W: Fn(Value, Bytes) -> Fut,
        Fut: Future<Output = Result<(), Problem>>,
    {
        let LambdaEvent { mut payload, context } = event;
        let Some(Value::Array(records)) = payload.get_mut("Records").map(Value::take) else {
            return Err(BatchError::WrongEvent);
        };
        let groups: Vec<_> = records.iter().map(group).collect();
        let scope = scope_of(&context, self.0.margin);
        #[cfg(feature = "sqs")]
        let last_moments = crate::handler::scoped::last_moments(&context, self.0.margin);
        let done = scope.enter(self.run(&records, &groups, &context, work)).await;
        #[cfg(feature = "sqs")]
        if let Some(queue) = &self.0.queue {
            last_moments.enter(queue.settle(&self.0, &records, &groups, &done)).await;
        }

        let left = records.iter().zip(done).filter(|(_, done)| !done);
        let ids: Option<Vec<_>> = left.map(|(record, _)| Kind::of(record)?.id(record)).collect();
        match ids.ok_or(BatchError::Nameless)? {
            ids if self.0.mapping == Mapping::Any && !ids.is_empty() => {
                Err(BatchError::Unhandled(ids.len()))
            }
            ids => Ok(BatchReply::new(ids.into_iter().map(Into::into))),
        }
    }

    /// Says for each record whether it was handled or diverted.
    async fn run<W, Fut>(
        &self,
        records: &[Value],
        groups: &[Option<String>],
        context: &Context,
        work: W,
    ) -> Vec<bool>
    where
        W: Fn(Value, Bytes) -> Fut,
        Fut: Future<Output = Result<(), Problem>>,
    {
        let is_stream = records.iter().filter_map(Kind::of).any(|kind| kind != Kind::Sqs);
        let mut order = Order::new(groups, is_stream);
        let mut done = vec![false; records.len()];
        let deadline = Scope::current().deadline.unwrap_or(after(now(), FOREVER));
        let mut running = FuturesUnordered::new();
        let mut latency = Latency::default();
        loop {
            while running.len() < self.0.concurrency
                && after(now(), latency.mean()) < deadline
                && !self.is_downstream_open()
                && let Some(position) = order.next()
            {
                let may_divert = groups[position].is_none() || self.0.divert_ordered;
                let side_line = self.0.side_line.as_ref().filter(|_| may_divert);
                let begun = now();
                let one = self.one(&records[position], side_line, context, &work);
                // A rule or a hook of the user's can panic too.
                let one = AssertUnwindSafe(one).catch_unwind();
                running.push(one.map(move |done| (position, done.unwrap_or(false), now() - begun)));
            }
            let Ok(Some((position, is_done, took))) =
                timeout_at(deadline.into(), running.next()).await
            else {
                return done;
            };
            done[position] = is_done;
            if is_done {
                order.on_done(position);
                latency.on_success(took);
            } else {
                order.on_failed(position);
            }
        }
    }

    /// Whether a breaker that has refused one of this handler's records is still open.
    fn is_downstream_open(&self) -> bool {
        let refusing = lock(&self.0.refusing).clone();
        refusing.is_some_and(|guard| matches!(guard.stats().breaker, BreakerState::Open(_)))
    }

    async fn one<W, Fut>(
        &self,
        record: &Value,
        side_line: Option<&SideLine>,
        context: &Context,
        work: &W,
    ) -> bool
    where
        W: Fn(Value, Bytes) -> Fut,
        Fut: Future<Output = Result<(), Problem>>,
    {
        let kind = Kind::of(record);
        let id = kind.and_then(|kind| kind.id(record)).unwrap_or_default();
        let Some((kind, payload)) = kind.and_then(|kind| Some((kind, kind.payload(record)?)))
        else {
            return self
                .note(id, &Problem::unreadable("the record has no payload that can be read"));
        };
        let request = request_of(record, payload);
        let trouble = Arc::<Trouble>::default();
        let mut ruling =
            side_line.map_or_else(Ruling::default, |side| side.rule_on(&request, || None));
        let mut draft = Draft::default();
        if let Some(reason) = &ruling.reason {
            draft.reason = reason.to_string();
        } else {
            let mut scope = Scope {
                trouble: Some(trouble.clone()),
                ..Scope::current().after_hops(request.options.hops)
            };
            scope.trace = request.options.trace.clone().or(scope.trace);
            let attempt =
                scope.enter(self.attempt(|| work(record.clone(), request.payload.clone())));
            let begun = now();
            // What a sick downstream does to a record is no sign of poison.
            let verdict = |result: &Result<_, _>| {
                (result.is_ok() || !trouble.is_met()).then(|| result.is_ok())
            };
            let result = match side_line.and_then(|side| side.watch(&ruling)) {
                Some((watch, key)) => {
                    watch.follow(key, request.payload.len(), attempt, || Some(begun), verdict).await
                }
                None => attempt.await,
            };
            if let Some(guard) = trouble.refusing() {
                lock(&self.0.refusing).replace(guard);
            }
            let Err(problem) = result else { return true };
            self.note(id, &problem);
            if trouble.is_met()
                || !side_line.is_some_and(|side| side.takes(&request, problem.reason, &mut ruling))
            {
                return false;
            }
            let error = Some(Cause::new(None, &problem.error.to_string()));
            draft = Draft {
                reason: problem.reason.into(),
                attempts: 1,
                may_have_run: true,
                error,
                ..draft
            };
        }
        // A record that is delivered again is diverted again, and must be known as a repeat.
        let function = context.invoked_function_arn.clone();
        let identity =
            (&function, record["eventSourceARN"].as_str(), id, hops::next(request.options.hops));
        draft.id = (!id.is_empty()).then(|| fingerprint(identity));
        let draft = Draft { function, record: Some(kind.shell(record)), key: ruling.key, ..draft };
        let Some(side_line) = side_line else { return false };
        match side_line.send(draft.around(&request), Scope::current().deadline).await {
            Ok(()) => true,
            Err(error) => self.note(id, &Problem { reason: "not_diverted", error: error.into() }),
        }
    }

    /// Runs `work` for an event that is no batch, so that no mapping takes a partial reply.
    pub(crate) async fn process_alone(
        &self,
        context: &Context,
        work: impl Future<Output = Result<(), Problem>>,
    ) -> Result<BatchReply, BatchError> {
        let result = scope_of(context, self.0.margin).enter(self.attempt(|| work)).await;
        match result.map_or_else(|problem| self.note(&context.request_id, &problem), |()| true) {
            true => Ok(BatchReply::default()),
            false => Err(BatchError::Unhandled(1)),
        }
    }

    /// Runs the user's code, so that a panic or a hang fails this record alone.
    async fn attempt<Fut>(&self, work: impl FnOnce() -> Fut) -> Result<(), Problem>
    where
        Fut: Future<Output = Result<(), Problem>>,
    {
        let work = AssertUnwindSafe(async { work().await }).catch_unwind();
        match timeout(self.0.record_timeout.unwrap_or(FOREVER), work).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(Problem { reason: "panic", error: "the handler panicked".into() }),
            Err(_) => Err(Problem { reason: "timeout", error: "the record's time ran out".into() }),
        }
    }

    /// The error itself goes only to the user's hook, since it may quote the payload.
    fn note(&self, id: &str, problem: &Problem) -> bool {
        tracing::warn!(record = id, reason = problem.reason, "a record was not handled");
        if let Some(hook) = &self.0.on_error {
            hook(id, &problem.error);
        }
        false
    }
}

/// A record as the rules see it.
fn request_of(record: &Value, payload: Bytes) -> Request {
    let arrived = record["kinesis"]["approximateArrivalTimestamp"].as_f64();
    let changed = record["dynamodb"]["ApproximateCreationDateTime"].as_f64();
    let since_1970 =
        arrived.or(changed).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let created_at = sent_at(record).or_else(|| UNIX_EPOCH.checked_add(since_1970?));

    let trace = record["attributes"]["AWSTraceHeader"].as_str();
    // A side line that feeds its own source brings our envelopes back as records.
    let own =
        payload.starts_with(br#"{"sideline":"#).then(|| Envelope::decode(&payload).ok()).flatten();
    let hops = own.map(|envelope| envelope.hops()).max(trace.and_then(hops::in_trace)).unwrap_or(0);
    let options = CallOptions { hops, trace: trace.map(Into::into), ..CallOptions::new() };
    Request { created_at, options, ..Request::new(payload) }
}

/// 128 bits in hexadecimal.
fn fingerprint(value: impl Hash) -> String {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, &value).hash(&mut hasher);
        hasher.finish()
    };
    format!("{:016x}{:016x}", half(0), half(1))
}
