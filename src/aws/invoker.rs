//! Guarded invokes of one function.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_lambda::Client;
use aws_sdk_lambda::operation::RequestId;
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::InvocationType;

use super::attach::guards_of;
use super::own::Account;
use super::target::{self, Lane};
use crate::{AwsError, Error, FunctionError, Guard, Guards, Reply, Request};

/// The largest payloads that Lambda takes, in bytes.
pub(crate) const MAX_PAYLOAD: usize = 6 * 1024 * 1024;
pub(crate) const MAX_ASYNC_PAYLOAD: usize = 1024 * 1024;

/// No function runs this long, so an invoke that does has lost its connection.
const LONGEST_INVOKE: Duration = Duration::from_secs(31 * 60);

/// Invokes one function through its guard. Clones are cheap and share the guard.
///
/// ```
/// use sideline::{Invoker, Request};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let aws = sideline::sim::Aws::new();
/// # aws.function("echo");
/// # let lambda = aws_sdk_lambda::Client::new(&aws.config());
/// let echo = Invoker::new(&lambda, "echo").qualifier("live");
/// let reply = echo.invoke(Request::json(&[1, 2])?).await?;
/// assert_eq!(reply.json::<Vec<u8>>()?, [1, 2]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Invoker {
    client: Client,
    guards: Guards,
    pub(crate) function: Arc<str>,
    qualifier: Option<Arc<str>>,
    lane: Lane,
}

impl Invoker {
    /// An invoker for `function`, which is a name or an ARN.
    ///
    /// If `client` is [attached](crate::attach!), the invoker shares its guard and settings for
    /// that function. If not, the invoker has a guard of its own, with default settings.
    pub fn new(client: &Client, function: impl AsRef<str>) -> Self {
        let client = crate::attach!(aws_sdk_lambda, client);
        let guards = guards_of(client.config().interceptors()).unwrap_or_default();
        Self {
            client,
            guards,
            function: function.as_ref().into(),
            qualifier: None,
            lane: Lane::Invoke,
        }
    }

    /// Invokes this version or alias.
    pub fn qualifier(mut self, qualifier: impl AsRef<str>) -> Self {
        self.qualifier = Some(qualifier.as_ref().into());
        self
    }

    /// Makes `Event` invokes: a call succeeds once Lambda has queued it, and its reply is empty.
    #[doc(alias = "event")]
    pub fn asynchronous(mut self) -> Self {
        self.lane = Lane::AsyncInvoke;
        self
    }

    /// The guard that invokes pass through, for its [statistics](Guard::stats) and limits.
    ///
    /// # Errors
    ///
    /// As [`Guards::get`].
    pub fn guard(&self) -> Result<Guard, Error> {
        target::guard(&self.guards, "Lambda", &self.function, self.lane)
    }

    /// Invokes the function, waiting for capacity if there is none.
    ///
    /// # Errors
    ///
    /// A function's own error is [`ErrorKind::Failed`](crate::ErrorKind::Failed) around
    /// [`AwsError::Function`]. A payload above 6 MiB, or 1 MiB if asynchronous, is not sent.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future frees its slot. A function that has started runs on.
    pub async fn invoke(&self, request: impl Into<Request>) -> Result<Reply, Error<AwsError>> {
        let Request { payload, tenant, mut options, .. } = request.into();
        options.default_attempt_timeout.get_or_insert(LONGEST_INVOKE);
        let size = payload.len();
        let limit = self.max_payload();
        if size > limit {
            return Err(AwsError::TooLarge { size, limit }.before_sending(&self.function));
        }
        let (account, options) = Account::open(&self.function, options);
        let invoke = self
            .client
            .invoke()
            .function_name(&*self.function)
            .set_qualifier(self.qualifier.as_deref().map(Into::into))
            .set_tenant_id(tenant.as_deref().map(Into::into))
            .set_invocation_type((self.lane == Lane::AsyncInvoke).then_some(InvocationType::Event))
            .payload(Blob::from_maybe_shared(payload))
            .customize()
            .interceptor(options);
        // Boxed, because the SDK's future is many kilobytes and would be part of every caller's.
        let output = Box::pin(invoke.send()).await.map_err(|failure| account.sdk_error(failure))?;
        let request_id = output.request_id().map(Into::into);
        let payload = output.payload.map(Blob::into_bytes).unwrap_or_default();
        match output.function_error {
            Some(_) => Err(account.error(Some(AwsError::Function(FunctionError::new(payload))))),
            None => Ok(Reply { payload, version: output.executed_version, request_id }),
        }
    }

    /// The version or alias, whether it was given apart or as part of the name.
    pub(crate) fn version(&self) -> Option<&str> {
        self.qualifier.as_deref().or(target::qualifier(&self.function))
    }

    #[cfg(any(feature = "sqs", feature = "kinesis"))]
    pub(crate) fn synchronous(self) -> Self {
        Self { lane: Lane::Invoke, ..self }
    }

    pub(crate) fn max_payload(&self) -> usize {
        if self.lane == Lane::AsyncInvoke { MAX_ASYNC_PAYLOAD } else { MAX_PAYLOAD }
    }
}

impl fmt::Debug for Invoker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invoker")
            .field("function", &self.function)
            .field("qualifier", &self.qualifier)
            .finish_non_exhaustive()
    }
}
