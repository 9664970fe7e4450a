//! Joins concurrent sends into batches, with no background task.
//!
//! Each entry is a guarded call of its own, whose attempt is to join a batch and read its own
//! result. So only what failed is sent again, and the guard's limits count entries. A batch is one
//! future that all its members poll: it goes on while any of them is left.

use std::fmt;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use aws_smithy_runtime_api::client::interceptors::SharedInterceptor;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::attach::guards_of;
use super::own::REQUEST_TIMEOUT;
use super::target::{self, Lane};
use crate::guard::lock;
use crate::guard::verdict::Class;
use crate::{AwsError, Error, Guard, Guards, Verdict};

/// How long a batch waits for more members, if another batch is in flight.
const LINGER: Duration = Duration::from_millis(5);

/// The limit counts entries, so it starts with room for four batches, up to this many.
const MOST_AT_FIRST: usize = 500;

/// An operation that takes a batch.
pub(crate) trait BatchApi: Send + Sync + 'static {
    type Entry: Clone + Send + Sync;
    type Output: Clone + Send + Sync;

    const SERVICE: &str;
    const LANE: Lane;
    const MAX_ENTRIES: usize;
    const MAX_BYTES: usize = u32::MAX as usize;

    /// Makes one attempt. The results are in the order of the entries.
    fn send(
        &self,
        entries: Vec<Self::Entry>,
    ) -> impl Future<Output = Result<Results<Self::Output>, Miss>> + Send;
}

pub(crate) type Results<T> = Vec<Result<T, Miss>>;

/// Why an entry, or a whole batch, was not done.
#[derive(Clone)]
pub(crate) struct Miss {
    pub verdict: Verdict,
    pub error: Option<AwsError>,
}

impl Miss {
    #[cfg(any(feature = "sqs", feature = "dynamodb"))]
    pub fn unbuilt(cause: impl Into<aws_smithy_runtime_api::box_error::BoxError>) -> Self {
        Self { verdict: Verdict::permanent(), error: Some(AwsError::client(cause)) }
    }

    pub fn unanswered() -> Self {
        let error = AwsError::client("the service did not answer for this entry");
        Self { verdict: Verdict::may_have_run(), error: Some(error) }
    }
}

pub(crate) struct Batcher<A: BatchApi>(Arc<Inner<A>>);

struct Inner<A: BatchApi> {
    api: A,
    guards: Guards,
    resource: String,
    /// The batch that new entries try first.
    open: Mutex<Weak<Batch<A>>>,
    /// Each request in flight holds a clone.
    in_flight: Arc<()>,
}

struct Batch<A: BatchApi> {
    load: Arc<Load<A::Entry>>,
    results: Shared<BoxFuture<'static, Delivered<A::Output>>>,
    /// Whether a member has told the guard of a fault.
    reported: AtomicBool,
}

/// How many entries a batch had, and what came of it.
type Delivered<T> = Arc<(usize, Result<Results<T>, Miss>)>;

struct Load<E> {
    /// The entries and their bytes, until the batch leaves.
    waiting: Mutex<Option<(Vec<E>, usize)>>,
    full: Notify,
}

impl<A: BatchApi> Batcher<A> {
    /// Uses the guard that the client with these interceptors has for `resource`, or one of its own.
    pub fn new(
        api: A,
        interceptors: impl Iterator<Item = SharedInterceptor>,
        resource: &str,
    ) -> Self {
        let guards = guards_of(interceptors).unwrap_or_default();
        let resource = resource.into();
        Self(Arc::new(Inner {
            api,
            guards,
            resource,
            open: Mutex::default(),
            in_flight: Arc::new(()),
        }))
    }

    #[cfg(feature = "sqs")]
    pub fn api(&self) -> &A {
        &self.0.api
    }

    pub fn guard(&self) -> Result<Guard, Error> {
        target::guard(&self.0.guards, A::SERVICE, &self.0.resource, A::LANE)
    }

    /// Sends one entry. It waits for an open breaker's next probe, so that a batch is not refused
    /// while its own first entry is that probe.
    pub async fn send(
        &self,
        entry: A::Entry,
        bytes: usize,
        deadline: Option<Instant>,
    ) -> Result<A::Output, Error<AwsError>> {
        let guard = self.guard().map_err(|full| full.with_last(None))?;
        let time = guard.settings().values.attempt_timeout.unwrap_or(REQUEST_TIMEOUT);
        guard.start_at_least(A::MAX_ENTRIES.saturating_mul(4).min(MOST_AT_FIRST) as u32);
        let alone = AtomicBool::new(false);
        let attempt = || async {
            let bytes = if alone.load(Relaxed) { A::MAX_BYTES } else { bytes };
            let (batch, position) = self.join(entry.clone(), bytes, time);
            // Lets sends that are ready now join, at no cost to a lone one.
            tokio::task::yield_now().await;
            let (count, results) = &*batch.results.clone().await;
            let own = |all: &Results<_>| all.get(position).cloned().ok_or_else(Miss::unanswered)?;
            results.as_ref().map_err(Miss::clone).and_then(own).map_err(|mut miss| {
                match miss.verdict.class {
                    // One bad entry can get a whole batch rejected, so each is tried again alone.
                    Class::Permanent
                        if results.is_err()
                            && *count > 1
                            && !miss.error.as_ref().is_some_and(AwsError::is_about_target) =>
                    {
                        alone.store(true, Relaxed);
                        miss.verdict = Verdict::not_run().quiet();
                    }
                    // One request that fails is one fault, however many entries it had.
                    Class::NotRun | Class::MayHaveRun => {
                        miss.verdict.quiet |= batch.reported.swap(true, Relaxed)
                    }
                    _ => {}
                }
                miss
            })
        };
        let call = guard.call(attempt).classify(|miss| miss.verdict).in_batch(deadline);
        call.await.map_err(|error| error.map_last(|miss| miss.error))
    }

    /// Puts an entry into the open batch or a new one, and returns its position.
    fn join(&self, entry: A::Entry, bytes: usize, time: Duration) -> (Arc<Batch<A>>, usize) {
        let mut open = lock(&self.0.open);
        if let Some(batch) = open.upgrade()
            && let Some(position) = Self::add(&batch.load, &entry, bytes)
        {
            return (batch, position);
        }
        let load =
            Arc::new(Load { waiting: Mutex::new(Some((vec![entry], bytes))), full: Notify::new() });
        let results = self.clone().deliver(load.clone(), time).boxed().shared();
        let batch = Arc::new(Batch { load, results, reported: AtomicBool::new(false) });
        *open = Arc::downgrade(&batch);
        (batch, 0)
    }

    fn add(load: &Load<A::Entry>, entry: &A::Entry, size: usize) -> Option<usize> {
        let mut waiting = lock(&load.waiting);
        let (entries, bytes) = waiting.as_mut()?;
        let fits = entries.len() < A::MAX_ENTRIES && *bytes + size <= A::MAX_BYTES;
        if fits {
            entries.push(entry.clone());
            *bytes += size;
        }
        if !fits || entries.len() == A::MAX_ENTRIES {
            load.full.notify_one();
        }
        fits.then(|| entries.len() - 1)
    }

    async fn deliver(self, load: Arc<Load<A::Entry>>, time: Duration) -> Delivered<A::Output> {
        if Arc::strong_count(&self.0.in_flight) > 1 {
            let _ = timeout(LINGER, load.full.notified()).await;
        }
        let (entries, _) = mem::take(&mut *lock(&load.waiting)).unwrap_or_default();
        let count = entries.len();
        let _in_flight = self.0.in_flight.clone();
        let sent = timeout(time, self.0.api.send(entries)).await;
        Arc::new((count, sent.unwrap_or_else(|_| Err(Miss::unanswered()))))
    }
}

impl<A: BatchApi> Clone for Batcher<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A: BatchApi> fmt::Debug for Batcher<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.resource.fmt(f)
    }
}
