//! One run of a redrive: what happens to each message, whichever channel it came from.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use serde_json::Value;
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout_at};

use super::RedriveBuilder;
use crate::aws::target::split;
use crate::guard::{lock, now};
use crate::policy::quota::Quota;
use crate::route::reader::dead_letter;
use crate::route::record;
use crate::{
    AwsError, Envelope, Error, ErrorKind, Fate, Invoker, ReadError, RedriveError, Reply, Request,
    Summary,
};

/// A run keeps track of this many messages that it leaves behind, and then stops. SQS lets about
/// 120,000 be hidden at once.
pub(super) const MAX_LEFT: usize = 100_000;

/// How often a run that is stopping looks whether an invoke has gone back to waiting.
const STOP_CHECK: Duration = Duration::from_millis(100);

/// At least this many ids are remembered, to spot repeats, and at most twice as many.
const MAX_IDS: usize = 100_000;
const MAX_ID_LENGTH: usize = 256;

/// The fate of an envelope, shared with its repeats. `None` if the run stopped first.
pub(super) type Once = Arc<OnceCell<Option<Fate>>>;

pub(super) struct Pass<'a> {
    setup: &'a RedriveBuilder,
    stopped: watch::Sender<bool>,
    state: Mutex<State>,
}

struct State {
    summary: Summary,
    error: Option<Error<AwsError>>,
    quota: Option<Quota>,
    invokes: u64,
}

impl<'a> Pass<'a> {
    pub fn new(setup: &'a RedriveBuilder) -> Self {
        let summary = Summary::default();
        let quota = setup.rate.quota(now()).filter(|_| !setup.dry_run);
        for ids in &mut *lock(&setup.ids) {
            ids.retain(|_, once| once.get() == Some(&Some(Fate::Done)));
        }
        let state = Mutex::new(State { summary, error: None, quota, invokes: 0 });
        Self { setup, stopped: watch::Sender::new(false), state }
    }

    pub fn concurrency(&self) -> usize {
        self.setup.concurrency
    }

    pub fn is_stopped(&self) -> bool {
        *self.stopped.borrow() || lock(&self.state).summary.stopped
    }

    pub fn stop(&self) {
        self.stopped.send_replace(true);
    }

    /// Ends the run if `result` is an error.
    pub fn check<T>(&self, result: Result<T, Error<AwsError>>) -> Option<T> {
        let fail = |error| {
            lock(&self.state).error.get_or_insert(error);
            self.stop();
        };
        result.map_err(fail).ok()
    }

    /// Handles one message, and says whether it may leave the side line. `record` has its attributes.
    pub async fn handle(&self, body: Bytes, record: &Value) -> bool {
        let (envelopes, lack) = match self.setup.reader.open(&body).await {
            Ok(envelopes) => (envelopes, None),
            Err(ReadError::Unknown) => match dead_letter(record, body) {
                (envelope, true) => (vec![envelope], None),
                // Nothing says whether the function takes this bare or in an event.
                (envelope, false) => {
                    let is_wanted = self.setup.filters.iter().all(|filter| filter(&envelope));
                    self.record(
                        Some(&envelope),
                        if is_wanted { Fate::Unreadable } else { Fate::Filtered },
                    );
                    return false;
                }
            },
            Err(ReadError::Expired(left)) => (left, Some(Fate::Expired)),
            Err(error) => {
                let Some(fate) = self.fate_of_unread(error) else { return false };
                (Vec::new(), Some(fate))
            }
        };
        let mut is_settled = lack.inspect(|fate| self.record(None, *fate)).is_none();
        let mut stuck = HashSet::new();
        for envelope in &envelopes {
            let is_held = envelope.key().is_some_and(|key| stuck.contains(key));
            let fate = if is_held { Some(Fate::HeldBack) } else { self.fate_of(envelope).await };
            let Some(fate) = fate else { return false };
            stuck.extend(envelope.key().filter(|_| !fate.is_fine()));
            self.record(Some(envelope), fate);
            is_settled &= fate.is_settled();
        }
        is_settled
    }

    /// `None` if the error ends the run.
    fn fate_of_unread(&self, error: ReadError) -> Option<Fate> {
        match error {
            ReadError::Fetch(error) if error.kind() != ErrorKind::Permanent => {
                self.check(Err(*error))
            }
            ReadError::Fetch(_) | ReadError::Needs(_) | ReadError::Incomplete => {
                Some(Fate::PayloadMissing)
            }
            _ => Some(Fate::Unreadable),
        }
    }

    pub fn record(&self, envelope: Option<&Envelope>, fate: Fate) {
        *lock(&self.state).summary.counts.entry(fate).or_default() += 1;
        if let Some(on_fate) = &self.setup.on_fate {
            on_fate(envelope, fate);
        }
    }

    pub fn finish(&self) -> Result<Summary, RedriveError> {
        let stopped = self.is_stopped();
        let mut state = lock(&self.state);
        let summary = Summary { stopped, ..state.summary.clone() };
        match state.error.take() {
            Some(error) => Err(RedriveError { summary, error: Box::new(error) }),
            None => Ok(summary),
        }
    }

    async fn fate_of(&self, envelope: &Envelope) -> Option<Fate> {
        let RedriveBuilder { filters, invoker, any_function, max_hops, .. } = self.setup;
        if !filters.iter().all(|filter| filter(envelope)) {
            return Some(Fate::Filtered);
        }
        let is_other = |name| !is_same_function(name, &invoker.function);
        if !any_function && envelope.function().is_some_and(is_other) {
            return Some(Fate::OtherFunction);
        }
        if envelope.hops() > *max_hops {
            return Some(Fate::OverHopLimit);
        }
        if self.setup.dry_run {
            return self.turn().await.map(|()| Fate::WouldSend);
        }
        let once = self.once(envelope.id());
        let mut first = false;
        let send_back = || {
            first = true;
            self.send_back(envelope)
        };
        match *once.get_or_init(send_back).await {
            Some(Fate::Done) if !first => Some(Fate::Duplicate),
            fate => fate,
        }
    }

    fn once(&self, id: &str) -> Once {
        if id.len() > MAX_ID_LENGTH {
            return Once::default();
        }
        let [newer, older] = &mut *lock(&self.setup.ids);
        let once = older.remove(id).unwrap_or_default();
        if newer.len() >= MAX_IDS {
            *older = std::mem::take(newer);
        }
        newer.entry(id.into()).or_insert(once).clone()
    }

    async fn send_back(&self, envelope: &Envelope) -> Option<Fate> {
        let invoker = &self.setup.invoker;
        if envelope.s3().is_some_and(|pointer| pointer.size > invoker.max_payload()) {
            return Some(Fate::Failed);
        }
        let payload = match self.setup.reader.payload(envelope).await {
            Ok(payload) => payload,
            Err(error) => return self.fate_of_unread(error),
        };
        // A record returns as a batch of one, and only the reply says whether it was handled.
        let (invoker, payload) = match envelope.record().map(|shell| record::event(shell, &payload))
        {
            None => (invoker.clone(), payload),
            Some(Some(event)) => (invoker.clone().synchronous(), event),
            Some(None) => return Some(Fate::Unreadable),
        };
        self.turn().await?;
        let mut request = envelope.to_request(payload);
        request.options.redriven = true;
        request.options.waits_for_breaker = true;
        // Unless the invoker names a version, a payload returns to the one it was meant for.
        let own = envelope
            .qualifier()
            .filter(|_| !self.setup.any_function && invoker.version().is_none());
        let invoker = own.into_iter().fold(invoker, |invoker, own| invoker.qualifier(own));
        let error = match self.invoke(&invoker, request).await? {
            Ok(reply) if envelope.record().is_some() && reports_failure(&reply) => {
                return Some(Fate::Failed);
            }
            Ok(_) => return Some(Fate::Done),
            Err(error) => error,
        };

        let unknown = error.may_have_run() && error.kind() != ErrorKind::Failed;
        let would_meet_the_rest = match error.kind() {
            ErrorKind::BreakerOpen | ErrorKind::Stalled | ErrorKind::Full => true,
            ErrorKind::Permanent => match error.last() {
                // The payload, its headers or its version is at fault.
                Some(AwsError::Service { status: 400 | 413 | 415, .. }) => false,
                Some(AwsError::Service { status: 404, .. }) => own.is_none(),
                _ => error.attempts() > 0,
            },
            _ => false,
        };
        if would_meet_the_rest {
            self.check::<()>(Err(error));
        }
        Some(if unknown { Fate::MayHaveRun } else { Fate::Failed })
    }

    /// `None` if the run stops while the call is waiting for its turn at the function.
    async fn invoke(
        &self,
        invoker: &Invoker,
        mut request: Request,
    ) -> Option<Result<Reply, Error<AwsError>>> {
        let report = request.options.report.insert(Arc::default()).clone();
        let stopped_while_waiting = pin!(async {
            let _ = self.stopped.subscribe().wait_for(|stopped| *stopped).await;
            while lock(&report.admitted_at).is_some() {
                sleep(STOP_CHECK).await;
            }
        });
        match select(pin!(invoker.invoke(request)), stopped_while_waiting).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        }
    }

    /// Waits until the pace allows an invoke. `None` if the run stops first.
    async fn turn(&self) -> Option<()> {
        while !self.is_stopped() {
            let next = {
                let State { quota, invokes, summary, .. } = &mut *lock(&self.state);
                if *invokes >= self.setup.limit {
                    // The invokes that have had their turn go ahead.
                    summary.stopped = true;
                    break;
                }
                let Some(Err(next)) = quota.as_mut().map(|quota| quota.try_take(now())) else {
                    *invokes += 1;
                    return Some(());
                };
                next
            };
            let _ = timeout_at(next.into(), self.stopped.subscribe().wait_for(|stopped| *stopped))
                .await;
        }
        None
    }
}

fn is_same_function(a: &str, b: &str) -> bool {
    let (account_a, name_a) = split("Lambda", a);
    let (account_b, name_b) = split("Lambda", b);
    let [region_a, region_b] = [a, b].map(|name| name.strip_prefix("arn:")?.split(':').nth(2));
    name_a == name_b
        && region_a.zip(region_b).is_none_or(|(a, b)| a == b)
        && account_a.zip(account_b).is_none_or(|(a, b)| a == b)
}

fn reports_failure(reply: &Reply) -> bool {
    let reply: Value = reply.json().unwrap_or_default();
    reply["batchItemFailures"].as_array().is_some_and(|failures| !failures.is_empty())
}
