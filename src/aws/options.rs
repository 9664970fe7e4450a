//! Options for one call through an attached client.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::BeforeSerializationInterceptorContextRef;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::config_bag::{ConfigBag, Storable, StoreReplace};

use crate::policy::earlier;
use crate::{Error, Priority, Scope};

pub(super) const TRACE: &str = "x-amzn-trace-id";

/// Options for one call through an [attached](crate::attach!) client.
///
/// ```
/// use std::time::Duration;
/// use sideline::CallOptions;
/// use tokio::time::Instant;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let aws = sideline::sim::Aws::new();
/// # aws.function("orders").faults().next(sideline::sim::Fault::LostReply);
/// # let lambda = sideline::attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()));
/// let options = CallOptions::new().repeatable(true).deadline(Instant::now() + Duration::from_secs(3));
/// lambda.invoke().function_name("orders").customize().interceptor(options).send().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CallOptions {
    pub(crate) deadline: Option<Instant>,
    pub(crate) priority: Option<Priority>,
    pub(crate) repeatable: Option<bool>,
    pub(crate) trace: Option<Arc<str>>,
    /// Applies if neither the client nor the guard has an attempt timeout.
    pub(crate) default_attempt_timeout: Option<Duration>,
    /// No attempt starts after this, though one that has started may run on to the deadline.
    pub(crate) start_by: Option<Instant>,
    /// The call waits for an open breaker's next probe, rather than being refused.
    pub(crate) waits_for_breaker: bool,
    /// The payload is coming back from a side line, so its failing is no news about the function.
    pub(crate) redriven: bool,
    /// The caller runs the guard itself.
    pub(crate) unsteered: bool,
    /// How many hops the payload has made.
    pub(crate) hops: u32,
    pub(crate) report: Option<Arc<Report>>,
}

/// What the guard tells the crate's own callers about one call.
#[derive(Debug, Default)]
pub(crate) struct Report {
    /// How it ended, if badly, even where the SDK calls that `Ok`.
    pub error: OnceLock<Error>,
    /// When its attempt was admitted. Unset while it waits for one.
    pub admitted_at: Mutex<Option<Instant>>,
}

impl CallOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the call by this moment, unless another deadline is sooner.
    pub fn deadline(mut self, at: impl Into<Instant>) -> Self {
        self.deadline = earlier(self.deadline, Some(at.into()));
        self
    }

    /// Says how much the call matters. The default is the [scope's](Scope::priority).
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Says whether an attempt that may have run can be sent again.
    pub fn repeatable(mut self, yes: bool) -> Self {
        self.repeatable = Some(yes);
        self
    }

    /// Sends this `X-Amzn-Trace-Id` header.
    pub fn trace(mut self, header: impl AsRef<str>) -> Self {
        self.trace = Some(header.as_ref().into());
        self
    }
}

/// Keeps the `Storable` impl out of the public API.
#[derive(Debug)]
pub(super) struct Stored(pub CallOptions);

impl Storable for Stored {
    type Storer = StoreReplace<Self>;
}

impl Intercept for CallOptions {
    fn name(&self) -> &'static str {
        "sideline::CallOptions"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        cfg.interceptor_state().store_put(Stored(self.clone()));
        Ok(())
    }
}

/// Gives `request` its `own` trace header, or else the scope's unless it has one already.
pub(super) fn add_trace(request: &mut HttpRequest, own: Option<&str>) -> Result<(), BoxError> {
    let inherited = || {
        let trace = Scope::read(|scope| scope.trace.as_deref().map(String::from))?;
        trace.filter(|_| !request.headers().contains_key(TRACE))
    };
    if let Some(trace) = own.map(String::from).or_else(inherited) {
        let inserted = request.headers_mut().try_insert(TRACE, trace);
        inserted.or(Err("the trace header has a character that HTTP does not allow"))?;
    }
    Ok(())
}
