//! Recognises an event that a function's own work set off.

use lambda_runtime::Context;
use serde::Serialize;
use serde_json::Value;

use crate::aws::arn::Resource;

/// Whether this function caused `event`, as when it writes to the bucket that triggers it.
///
/// `event` is an S3 notification or one of its records, a CloudTrail record, or a CloudTrail event
/// from EventBridge. It is recognised by the session name that Lambda gives a function's role, which
/// is the function's name. A notification counts only if all its records do.
///
/// S3's own EventBridge events name only an account, and a role that the function assumes itself
/// has another session name. For those the answer is `false`.
///
/// ```
/// use lambda_runtime::{Error, LambdaEvent};
///
/// async fn handle(event: LambdaEvent<serde_json::Value>) -> Result<(), Error> {
///     if sideline::handler::caused_by_self(&event.payload, &event.context) {
///         return Ok(());
///     }
///     // Write to the bucket.
///     Ok(())
/// }
/// ```
pub fn caused_by_self(event: &impl Serialize, context: &Context) -> bool {
    let event = serde_json::to_value(event).unwrap_or_default();
    let own = Resource::parse("Lambda", &context.invoked_function_arn);
    match event["Records"].as_array() {
        Some(records) => !records.is_empty() && records.iter().all(|record| is_by(record, own)),
        None => is_by(event.get("detail").unwrap_or(&event), own),
    }
}

fn is_by(record: &Value, function: Resource<'_>) -> bool {
    let identity = &record["userIdentity"];
    if let Some(arn) = identity["inScopeOf"]["credentialsIssuedTo"].as_str() {
        return Resource::parse("Lambda", arn) == function;
    }
    // A role's session is `AROA…:name`, to which S3 adds `AWS:`.
    let principal = identity["principalId"].as_str().unwrap_or_default();
    let session =
        principal.trim_start_matches("AWS:").strip_prefix("AROA").and_then(|id| id.split_once(':'));
    session.is_some_and(|(_, name)| name == function.name)
        && identity["accountId"].as_str().is_none_or(|id| Some(id) == function.account)
}
