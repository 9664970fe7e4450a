//! The crate's own calls through an attached client.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::options::Report;
use crate::{AwsError, CallOptions, Error, ErrorKind};

/// How long a request that runs no function may take, unless the user has set an attempt timeout.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Options for such a request. It is one step of a longer job, so it sits out a breaker's cool-down.
pub(crate) fn timed(deadline: Option<Instant>) -> CallOptions {
    let default_attempt_timeout = Some(REQUEST_TIMEOUT);
    CallOptions { deadline, default_attempt_timeout, waits_for_breaker: true, ..CallOptions::new() }
}

/// Sends an operation's builder with [`timed`] options, and gives the guard's error if it fails.
#[cfg(any(feature = "sqs", feature = "kinesis", feature = "s3", feature = "dynamodb"))]
macro_rules! own_call {
    ($target:expr, $operation:expr) => {
        own_call!($target, $operation, None)
    };
    ($target:expr, $operation:expr, $deadline:expr) => {
        async {
            let (account, options) =
                $crate::aws::own::Account::open($target, $crate::aws::own::timed($deadline));
            let sent = Box::pin($operation.customize().interceptor(options).send()).await;
            sent.map_err(|failure| account.sdk_error(failure))
        }
    };
}

#[cfg(any(feature = "sqs", feature = "kinesis", feature = "s3", feature = "dynamodb"))]
pub(crate) use own_call;

/// Collects the guard's account of one call.
pub(crate) struct Account<'a> {
    target: &'a str,
    report: Arc<Report>,
}

impl<'a> Account<'a> {
    /// Returns the options with which to make the call.
    pub fn open(target: &'a str, mut options: CallOptions) -> (Self, CallOptions) {
        (Self { target, report: options.report.get_or_insert_default().clone() }, options)
    }

    pub fn error(&self, last: Option<AwsError>) -> Error<AwsError> {
        let unbuilt = || Error::new(self.target.into(), ErrorKind::Permanent.into(), 0, false);
        self.report.error.get().cloned().unwrap_or_else(unbuilt).with_last(last)
    }

    pub fn sdk_error<E>(&self, failure: SdkError<E, HttpResponse>) -> Error<AwsError>
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
    {
        self.error(AwsError::from_sdk(failure))
    }
}
