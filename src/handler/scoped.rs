//! Gives each invocation's deadline and trace header to the calls that it makes.

use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use lambda_runtime::LambdaEvent;
use tokio::task::futures::TaskLocalFuture;
use tower_service::Service;

use crate::Scope;
use crate::aws::lambda::hops;
use crate::clock::now;
use crate::policy::after;

/// Waiting in a function is billed and holds a slot, so a stalled target gets only as long as the
/// SDK's retries to DynamoDB can take: three backoffs of up to 1, 2 and 4 s.
const PATIENCE: Duration = Duration::from_secs(7);

/// By default the margin is this share of the time left, up to `LONGEST_MARGIN`.
const MARGIN_SHARE: u32 = 10;
const LONGEST_MARGIN: Duration = Duration::from_secs(1);

/// Milliseconds since 1970. An earlier deadline is a test's or an emulator's placeholder.
const EARLIEST_DEADLINE: u64 = 1_000_000_000_000;

/// Wraps a handler so that every guarded call in it ends before the invocation does.
///
/// Each invocation runs in a [`Scope`] with its deadline, less a margin, and its trace header. A
/// call gives up after 7 s on a target that makes no progress, unless its guard has a
/// [patience](crate::Builder::patience) of its own. It works with `run` and `run_concurrent`.
///
/// ```no_run
/// use lambda_runtime::{Error, LambdaEvent, service_fn};
///
/// async fn handle(event: LambdaEvent<u32>) -> Result<u32, Error> {
///     Ok(event.payload + 1)
/// }
///
/// #[tokio::main]
/// async fn main() -> Result<(), Error> {
///     lambda_runtime::run(sideline::handler::scoped(service_fn(handle))).await
/// }
/// ```
pub fn scoped<S>(handler: S) -> Scoped<S> {
    Scoped { handler, margin: None, max_hops: None }
}

/// A handler that runs each invocation in a [`Scope`]. Made by [`scoped`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Scoped<S> {
    handler: S,
    margin: Option<Duration>,
    max_hops: Option<u32>,
}

impl<S> Scoped<S> {
    /// How long before the invocation's deadline calls must end, so that the handler can reply.
    /// The default is a tenth of the invocation's time, and at most 1 s.
    pub fn margin(mut self, time: Duration) -> Self {
        self.margin = Some(time);
        self
    }

    /// Refuses an invoke or a diversion that would make a chain longer than this. The default is 16.
    #[doc(alias = "recursion limit")]
    pub fn max_hops(mut self, hops: u32) -> Self {
        self.max_hops = Some(hops);
        self
    }
}

impl<S: Service<LambdaEvent<A>>, A> Service<LambdaEvent<A>> for Scoped<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = TaskLocalFuture<Scope, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.handler.poll_ready(cx)
    }

    fn call(&mut self, event: LambdaEvent<A>) -> Self::Future {
        let scope = Scope { max_hops: self.max_hops, ..scope_of(&event.context, self.margin) };
        let handling = scope.enter_sync(|| self.handler.call(event));
        scope.enter(handling)
    }
}

pub(super) fn scope_of(context: &lambda_runtime::Context, margin: Option<Duration>) -> Scope {
    let in_context =
        context.client_context.as_ref().and_then(|c| c.custom.get(hops::FIELD)?.parse().ok());
    let in_trace = context.xray_trace_id.as_deref().and_then(hops::in_trace);
    let mut scope = Scope::current().after_hops(in_context.max(in_trace).unwrap_or(0));
    scope.patience = Some(PATIENCE);
    if let Some(left) = time_left(context) {
        scope = scope.deadline(after(now(), left.saturating_sub(margin_of(left, margin))));
    }
    if let Some(header) = &context.xray_trace_id {
        scope = scope.trace(header);
    }
    scope
}

/// A scope for tidying up, which may use half of the margin.
pub(super) fn cleanup_scope(context: &lambda_runtime::Context, margin: Option<Duration>) -> Scope {
    let deadline = |left: Duration| after(now(), left.saturating_sub(margin_of(left, margin) / 2));
    Scope { deadline: time_left(context).map(deadline), ..scope_of(context, margin) }
}

fn time_left(context: &lambda_runtime::Context) -> Option<Duration> {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let deadline = Duration::from_millis(context.deadline);
    (context.deadline >= EARLIEST_DEADLINE).then(|| deadline.saturating_sub(since_1970))
}

fn margin_of(left: Duration, stated: Option<Duration>) -> Duration {
    stated.unwrap_or((left / MARGIN_SHARE).min(LONGEST_MARGIN))
}
