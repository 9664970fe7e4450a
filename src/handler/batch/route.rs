//! The way of one record: the rules, the handler, and then the side line.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use serde_json::Value;

use super::config::Config;
use super::isolate::RecordError;
use crate::aws::lambda::hops;
use crate::clock::now;
use crate::route::anomaly_tracker::{AnomalyTracker, Start};
use crate::route::envelope::{Cause, EnvelopeBuilder};
use crate::route::event_record::{Kind, sent_at};
use crate::route::side_line::Decision;
use crate::{CallOptions, Envelope, Request, Scope, SideLine};

pub(super) struct RecordRouter<'a, W> {
    pub config: &'a Config,
    /// The ARN of the function that runs the batch.
    pub function: &'a str,
    pub work: W,
}

/// A record that could be read.
struct Incoming<'a> {
    json: &'a Value,
    kind: Kind,
    id: &'a str,
    /// The record as the rules see it.
    request: Request,
}

impl<W, Fut> RecordRouter<'_, W>
where
    W: Fn(Value, Bytes) -> Fut,
    Fut: Future<Output = Result<(), RecordError>>,
{
    /// Says whether the record was handled or diverted.
    pub async fn route(&self, json: &Value, is_ordered: bool) -> bool {
        let kind = Kind::of(json);
        let id = kind.and_then(|kind| kind.id(json)).unwrap_or_default();
        let (Some(kind), Some(payload)) = (kind, kind.and_then(|kind| kind.payload(json))) else {
            let failure = RecordError::unreadable("the record has no payload that can be read");
            self.config.report(id, &failure);
            return false;
        };
        let record = Incoming { json, kind, id, request: request_of(json, payload) };

        let may_divert = !is_ordered || self.config.divert_ordered;
        let Some(side_line) = self.config.side_line.as_ref().filter(|_| may_divert) else {
            return self.run(&record, None).await.is_ok();
        };
        let mut decision = side_line.decide(&record.request, || None);
        if let Some(reason) = &decision.reason {
            let envelope = EnvelopeBuilder { reason: reason.to_string(), ..Default::default() };
            return self.divert(side_line, &record, decision, envelope).await;
        }
        match self.run(&record, side_line.tracker(&decision)).await {
            Ok(()) => true,
            Err(Some(poison))
                if side_line.diverts(&record.request, poison.reason, &mut decision) =>
            {
                let envelope = EnvelopeBuilder {
                    reason: poison.reason.into(),
                    attempts: 1,
                    may_have_run: true,
                    error: Some(Cause::new(None, &poison.error.to_string())),
                    ..Default::default()
                };
                self.divert(side_line, &record, decision, envelope).await
            }
            Err(_) => false,
        }
    }

    /// Runs the handler. A failure has its error only if the record itself may be to blame.
    async fn run(
        &self,
        record: &Incoming<'_>,
        tracker: Option<(&AnomalyTracker, &str)>,
    ) -> Result<(), Option<RecordError>> {
        let Incoming { json, id, request, .. } = record;
        let (mut scope, observer) = Scope::current().after_hops(request.hops).observed();
        scope.trace = request.options.trace.clone().or(scope.trace);
        let work = || (self.work)((*json).clone(), request.payload.clone());
        let handling = scope.enter(self.config.isolate(work));
        let went_well = |result: &Result<_, _>| match result {
            Ok(()) => Some(true),
            Err(_) => observer.may_blame_input().then_some(false),
        };
        let result = match tracker {
            Some((tracker, key)) => {
                tracker
                    .follow(key, request.payload.len(), Start::At(now()), handling, went_well)
                    .await
            }
            None => handling.await,
        };
        result.map_err(|failure| {
            self.config.report(id, &failure);
            observer.may_blame_input().then_some(failure)
        })
    }

    /// Says whether the side line has confirmed the record.
    async fn divert(
        &self,
        side_line: &SideLine,
        record: &Incoming<'_>,
        decision: Decision,
        envelope: EnvelopeBuilder,
    ) -> bool {
        let Incoming { json, kind, id, request } = record;
        // A record that is delivered again is diverted again, and must be known as a repeat.
        let identity =
            (self.function, json["eventSourceARN"].as_str(), id, hops::next(request.hops));
        let envelope = EnvelopeBuilder {
            id: (!id.is_empty()).then(|| fingerprint(identity)),
            function: self.function.into(),
            record: Some(kind.metadata(json)),
            key: decision.key,
            ..envelope
        };
        let sent = side_line.send(envelope.build(request), Scope::current().deadline).await;
        let Err(error) = sent else { return true };
        self.config.report(id, &RecordError::new("not_diverted", error));
        false
    }
}

fn request_of(record: &Value, payload: Bytes) -> Request {
    let arrived = record["kinesis"]["approximateArrivalTimestamp"].as_f64();
    let changed = record["dynamodb"]["ApproximateCreationDateTime"].as_f64();
    let since_1970 =
        arrived.or(changed).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let created_at = sent_at(record).or_else(|| UNIX_EPOCH.checked_add(since_1970?));

    let trace = record["attributes"]["AWSTraceHeader"].as_str();
    // A side line that feeds its own source brings our envelopes back as records.
    let is_envelope = payload.starts_with(br#"{"sideline":"#);
    let envelope = if is_envelope { Envelope::decode(&payload).ok() } else { None };
    let hops_in_envelope = envelope.map_or(0, |envelope| envelope.hops());
    let hops_in_trace = trace.and_then(hops::in_trace).unwrap_or(0);
    let hops = hops_in_envelope.max(hops_in_trace);
    let options = CallOptions { trace: trace.map(Into::into), ..CallOptions::new() };
    Request { created_at, options, hops, ..Request::new(payload) }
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
