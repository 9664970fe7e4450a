//! Verdicts, read from what came back. No service's crate is needed.

use std::time::Duration;

use aws_smithy_runtime::client::retries::classifiers::run_classifiers_on_ctx;
use aws_smithy_runtime_api::client::interceptors::context::InterceptorContext;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::retries::classifiers::{
    ClassifyRetry, RetryAction, RetryReason,
};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::retry::ErrorKind as SdkKind;
use serde::Deserialize;

use super::dynamodb;
use super::target::Lane;
use crate::error::Blame;
use crate::transport_error::{lost_connection, never_connected};
use crate::{Throttle, Verdict};

/// The name of the interceptor and of the classifier that `attach!` adds to a client.
pub(super) const HOOK_NAME: &str = "sideline";

/// Codes that are about the queue, bucket, table or function itself, and not an item in it.
const WRONG_RESOURCE: &[&str] = &[
    "AWS.SimpleQueueService.NonExistentQueue",
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraint",
    "InvalidAddress",
    "InvalidEndpoint",
    "ModeNotSupported",
    "NoPublishedVersion",
    "NoSuchBucket",
    "NotFound",
    "PermanentRedirect",
    "QueueDoesNotExist",
    "ResourceNotFound",
    "SnapStart",
    "StateMachineDoesNotExist",
    "TableNotFound",
    "TemporaryRedirect",
    "UnknownOperation",
];

/// Codes that refuse the caller's credentials or permissions, which many services send with a 400.
const DENIED: &[&str] = &[
    "AccessDenied",
    "AccountSuspended",
    "AuthFailure",
    "ExpiredToken",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidSignature",
    "InvalidToken",
    "MissingAuthenticationToken",
    "OptInRequired",
    "RequestExpired",
    "SubscriptionRequired",
    "TokenRefreshRequired",
    "UnauthorizedOperation",
    "UnrecognizedClient",
];

/// The parts of a JSON error body that decide a verdict.
#[derive(Default, Deserialize)]
struct ErrorBody {
    #[serde(rename = "__type")]
    code: Option<String>,
    #[serde(rename = "Reason")]
    reason: Option<String>,
}

/// What the SDK's classifiers, and the user's, make of an attempt.
pub(super) fn sdk_action(
    attempt: &InterceptorContext,
    components: &RuntimeComponents,
) -> RetryAction {
    if !attempt.is_failed() {
        return RetryAction::NoActionIndicated;
    }
    run_classifiers_on_ctx(
        components.retry_classifiers().filter(|c| c.name() != HOOK_NAME),
        attempt,
    )
}

/// Whether one of the SDK's timeouts ended the attempt.
pub(super) fn timed_out(attempt: &InterceptorContext) -> bool {
    matches!(attempt.output_or_error(), Some(Err(error)) if error.is_timeout_error())
}

/// The verdict on an attempt, or `None` if it succeeded. `sdk` is what the SDK would have done.
pub(super) fn verdict(
    lane: Lane,
    attempt: &InterceptorContext,
    sdk: &RetryAction,
) -> Option<Verdict> {
    let Some(Err(error)) = attempt.output_or_error() else {
        let failed = attempt.response()?.headers().contains_key("x-amz-function-error");
        return failed.then_some(Verdict::failed());
    };
    let Some(response) = attempt.response() else {
        return Some(match attempt.request() {
            // The request never left: credentials, the endpoint or an interceptor stopped it.
            Some(_) if error.is_timeout_error() => Verdict::not_run().blaming(Blame::Client),
            Some(_) => Verdict::permanent().blaming(Blame::Client),
            None if never_connected(error) => Verdict::not_run(),
            None if lost_connection(error) => Verdict::lost_connection(),
            None => Verdict::may_have_run(),
        });
    };
    let sdk_kind = match sdk {
        RetryAction::RetryIndicated(RetryReason::RetryableError { kind, .. }) => Some(*kind),
        _ => None,
    };
    Some(Verdict { retry_after: retry_after(response), ..classify(lane, response, sdk_kind) })
}

fn classify(lane: Lane, response: &HttpResponse, sdk: Option<SdkKind>) -> Verdict {
    let bytes = response.body().bytes().unwrap_or_default();
    let body: ErrorBody = serde_json::from_slice(bytes).unwrap_or_default();
    // Codes arrive as `Code`, `Code:uri` or `namespace#Code`.
    let code = response.headers().get("x-amzn-errortype").or(body.code.as_deref()).unwrap_or("");
    let code = code.split(':').next().and_then(|code| code.rsplit('#').next()).unwrap_or(code);
    let status = response.status().as_u16();

    if matches!(lane, Lane::Invoke | Lane::AsyncInvoke)
        && let Some(verdict) = invoke_error(code)
    {
        return verdict;
    }
    if let Some(verdict) = dynamodb::classify::verdict(code, bytes) {
        return verdict;
    }
    // The SDK calls these throttles, but they say nothing of how fast calls may go.
    if matches!(code, "LimitExceededException" | "PriorRequestNotComplete") {
        return Verdict::not_run().blaming(Blame::Conflict);
    }
    if code == "TransactionInProgressException" {
        return Verdict::throttled(Throttle::Key);
    }
    let is_kms_throttle = matches!(code, "KmsThrottled" | "KMSThrottlingException");
    if is_kms_throttle || status == 429 || sdk == Some(SdkKind::ThrottlingError) {
        return Verdict::throttled(match body.reason.as_deref().unwrap_or_default() {
            reason if lane != Lane::Invoke || reason.contains("RateLimit") => Throttle::Rate,
            "ConcurrentInvocationLimitExceeded" => Throttle::Account,
            _ => Throttle::Concurrency,
        });
    }
    if matches!(status, ..300 | 408 | 500..) || sdk == Some(SdkKind::TransientError) {
        return Verdict::may_have_run();
    }
    // Clock skew, a stale token, or a conflict that the service marks as transient.
    if sdk.is_some() {
        return Verdict::not_run().blaming(Blame::Client);
    }
    Verdict::permanent().blaming(blame_for_rejection(lane, status, code, bytes))
}

/// Whether a request was rejected for what it carried, or would have been whatever it carried.
fn blame_for_rejection(lane: Lane, status: u16, code: &str, body: &[u8]) -> Blame {
    let code = xml_code(body).filter(|_| code.is_empty()).unwrap_or(code);
    let code = code.strip_suffix("Exception").unwrap_or(code);
    // A key that is disabled, missing or forbidden, under the name that each service gives it.
    let is_about_key = code.starts_with("KMS")
        || code.starts_with("Kms")
        || matches!(code, "Disabled" | "DecryptionFailure");
    let is_about_resource = match lane {
        // Lambda refuses a payload only with these.
        Lane::Invoke | Lane::AsyncInvoke => !matches!(status, 400 | 413 | 415),
        Lane::Write => status == 404 && code.is_empty(),
        // A read may miss its item with a bare 404.
        Lane::Read => false,
    };
    let is_denied = matches!(status, 401 | 403 | 407) || DENIED.contains(&code);
    if is_denied || is_about_key || is_about_resource || WRONG_RESOURCE.contains(&code) {
        Blame::Caller
    } else {
        Blame::Input
    }
}

fn xml_code(body: &[u8]) -> Option<&str> {
    let (_, rest) = str::from_utf8(body).ok()?.split_once("<Code>")?;
    rest.split_once("</Code>").map(|(code, _)| code)
}

/// The Invoke errors whose status misleads. Lambda sends none of them after a function has
/// started, except `EFSIOException`.
fn invoke_error(code: &str) -> Option<Verdict> {
    Some(match code.strip_suffix("Exception")? {
        "EFSMountConnectivity"
        | "EFSMountTimeout"
        | "S3FilesMountConnectivity"
        | "S3FilesMountTimeout"
        | "SnapStartTimeout"
        | "ResourceConflict"
        | "SnapStartNotReady"
        | "CodeArtifactUserPending"
        | "EC2Throttled"
        | "EC2Unexpected"
        | "ENILimitReached"
        | "ENINotReady"
        | "SubnetIPAddressLimitReached"
        | "ResourceNotReady" => Verdict::not_run(),
        "EFSIO" => Verdict::may_have_run(),
        "EC2AccessDenied"
        | "InvalidRuntime"
        | "InvalidZipFile"
        | "InvalidSubnetID"
        | "InvalidSecurityGroupID"
        | "KMSAccessDenied"
        | "KMSDisabled"
        | "KMSInvalidState"
        | "KMSNotFound" => Verdict::permanent().blaming(Blame::Caller),
        _ => return None,
    })
}

fn retry_after(response: &HttpResponse) -> Option<Duration> {
    let number = |header| response.headers().get(header)?.trim().parse().ok();
    let seconds = number("retry-after").map(Duration::from_secs);
    seconds.max(number("x-amz-retry-after").map(Duration::from_millis))
}
