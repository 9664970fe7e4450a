//! Carries the guard's [`Error`] inside an `SdkError`, without changing what kind that is.

use std::error::Error as StdError;
use std::fmt;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::context::InterceptorContext;
use aws_smithy_runtime_api::client::orchestrator::{HttpResponse, OrchestratorError};
use aws_smithy_runtime_api::client::result::{ConnectorError, SdkError};
use aws_smithy_runtime_api::client::ser_de::{DeserializeResponse, SharedResponseDeserializer};
use aws_smithy_types::config_bag::ConfigBag;

use crate::guard::connect::causes;
use crate::{Error, ErrorKind};

impl Error {
    /// The guard's account of a failed call through an [attached](crate::attach!) client.
    ///
    /// `None` if the client is not attached, or if the request could not be built.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// # let aws = sideline::sim::Aws::new();
    /// # aws.function("orders").faults().next(sideline::sim::Fault::LostReply);
    /// # let lambda = sideline::attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()));
    /// let failure = lambda.invoke().function_name("orders").send().await.unwrap_err();
    /// let error = sideline::Error::of(&failure).unwrap();
    /// assert_eq!(error.to_string(), "orders: the attempt met a fault (1 attempt, may have run)");
    /// # }
    /// ```
    pub fn of<E: StdError + 'static>(failure: &SdkError<E, HttpResponse>) -> Option<&Self> {
        match failure.raw_response() {
            Some(response) => response.extension(),
            None => Some(&Explained::within(failure)?.error),
        }
    }
}

/// Where there is no response to carry the guard's error, this goes into the chain of sources.
#[derive(Debug)]
pub(super) struct Explained {
    error: Error,
    cause: Option<BoxError>,
}

impl Explained {
    fn within<'a>(failure: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        causes(failure).find_map(|e| e.downcast_ref())
    }

    /// What an error of the SDK's says apart from the guard's account.
    #[cfg(feature = "lambda")]
    pub fn strip(source: BoxError) -> Option<BoxError> {
        let source = source.downcast::<ConnectorError>().map_or_else(|e| e, |e| e.into_source());
        source.downcast::<Self>().map_or_else(Some, |explained| explained.cause)
    }
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl StdError for Explained {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// What an attempt came to. The SDK forgets that when it starts the next, which the guard may
/// then keep back.
pub(super) enum Earlier {
    Response(HttpResponse),
    /// What the error said, since it cannot be copied.
    Failure(String),
}

impl Earlier {
    pub fn of(attempt: &InterceptorContext) -> Option<Self> {
        if let Some(response) = attempt.response().and_then(copy) {
            return Some(Self::Response(response));
        }
        let failure = attempt.output_or_error()?.err()?.as_connector_error()?;
        Some(Self::Failure(causes(failure).map(ToString::to_string).collect::<Vec<_>>().join(": ")))
    }
}

/// Adds `error` to the outcome of a call. If the guard `held` it back before an attempt, the cause
/// is the `earlier` attempt, if there was one.
pub(super) fn explain(
    call: &mut InterceptorContext,
    error: Error,
    held: bool,
    earlier: Option<Earlier>,
    cfg: &ConfigBag,
) {
    let (sent, cause) = match earlier.filter(|_| held) {
        Some(Earlier::Response(response)) => {
            restore(call, response, cfg);
            (true, None)
        }
        Some(Earlier::Failure(text)) => (false, Some(text.into())),
        None => (!held, None),
    };
    if let Some(response) = call.response_mut() {
        response.add_extension(error.clone());
    }
    let has_response = call.response().is_some();
    let Some(Err(outcome)) = call.output_or_error_mut() else { return };
    if outcome.is_timeout_error() || (!sent && error.kind() == ErrorKind::Deadline) {
        *outcome = OrchestratorError::timeout(Box::new(Explained { error, cause }));
    } else if !has_response {
        let connector = outcome.as_connector_error();
        let (timeout, io, user, other) = connector
            .map(|e| (e.is_timeout(), e.is_io(), e.is_user(), e.as_other()))
            .unwrap_or_default();
        let own = std::mem::replace(outcome, OrchestratorError::other(""));
        let source = Box::new(Explained { error, cause: sent.then(|| own.into()).or(cause) });
        *outcome = OrchestratorError::connector(match (timeout, io, user) {
            (true, ..) => ConnectorError::timeout(source),
            (_, true, _) => ConnectorError::io(source),
            (.., true) => ConnectorError::user(source),
            _ => ConnectorError::other(source, other),
        });
    }
}

/// A copy of a response that has been read in full.
fn copy(response: &HttpResponse) -> Option<HttpResponse> {
    let mut copy = HttpResponse::new(response.status(), response.body().try_clone()?);
    *copy.headers_mut() = response.headers().clone();
    copy.body().bytes().is_some().then_some(copy)
}

/// Makes an earlier `response` the outcome of a call whose retry never left, so that the caller gets
/// the service's typed error.
fn restore(call: &mut InterceptorContext, response: HttpResponse, cfg: &ConfigBag) {
    let Some(deserializer) = cfg.load::<SharedResponseDeserializer>() else { return };
    let outcome = deserializer.deserialize_nonstreaming_with_config(&response, cfg);
    call.enter_transmit_phase();
    call.take_request();
    call.set_response(response);
    call.enter_before_deserialization_phase();
    call.enter_deserialization_phase();
    call.set_output_or_error(outcome);
    call.enter_after_deserialization_phase();
}
