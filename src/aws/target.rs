//! Which guard a request belongs to.

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, Metadata};
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::telemetry::CapturedTelemetryAttributes;

use super::dynamodb_wire::only_table;
use crate::{Error, Guard, Guards};

/// The input members that the SDK is asked to capture: those that name a target, those that are
/// idempotency tokens, and DynamoDB's index.
pub const INPUT_MEMBERS: &[&str] = &[
    "FunctionName",
    "TableName",
    "QueueUrl",
    "StreamName",
    "StreamARN",
    "Bucket",
    "TopicArn",
    "DeliveryStreamName",
    "stateMachineArn",
    "EndpointName",
    "modelId",
    "ClientToken",
    "clientToken",
    "ClientRequestToken",
    "DurableExecutionName",
    "MessageDeduplicationId",
    "IndexName",
];
const TARGET_MEMBERS: &[&str] = INPUT_MEMBERS.split_at(11).0;
const TOKEN_MEMBERS: &[&str] = INPUT_MEMBERS.split_at(11).1.split_at(5).0;

/// How the names of operations that only read begin.
const READ_VERBS: &[&str] =
    &["Get", "BatchGet", "TransactGet", "List", "Describe", "Head", "Query", "Scan", "Receive"];

/// Kinds of request to one resource that meet different limits, and so get different guards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lane {
    Invoke,
    AsyncInvoke,
    Read,
    Write,
}

/// What the SDK knows of a request.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub service: &'a str,
    pub name: &'a str,
    members: Option<&'a CapturedTelemetryAttributes>,
}

impl<'a> Operation<'a> {
    pub fn of(cfg: &'a ConfigBag) -> Self {
        let (service, name) = cfg.load::<Metadata>().map_or(("", ""), |m| (m.service(), m.name()));
        Self { service, name, members: cfg.load::<CapturedTelemetryAttributes>() }
    }

    pub fn lane(self, request: &HttpRequest) -> Lane {
        match (self.service, self.name) {
            ("Lambda", "Invoke" | "InvokeWithResponseStream") => {
                match request.headers().get("x-amz-invocation-type") {
                    Some("Event") => Lane::AsyncInvoke,
                    Some("DryRun") => Lane::Read,
                    _ => Lane::Invoke,
                }
            }
            _ if READ_VERBS.iter().any(|verb| self.name.starts_with(verb)) => Lane::Read,
            _ => Lane::Write,
        }
    }

    /// Whether the caller gave an idempotency token.
    pub fn has_token(self) -> bool {
        self.first_of(TOKEN_MEMBERS).is_some()
    }

    /// What the request is for. `None` if that is nothing, or several things.
    pub fn resource<'r>(self, request: &'r HttpRequest) -> Option<&'r str>
    where
        'a: 'r,
    {
        let in_body = || only_table(request.body().bytes().filter(|_| self.service == "DynamoDB")?);
        self.first_of(TARGET_MEMBERS).or_else(in_body)
    }

    pub fn guard(
        self,
        guards: &Guards,
        resource: Option<&str>,
        lane: Lane,
    ) -> Result<Guard, Error> {
        let guard = guard(guards, self.service, resource.unwrap_or("*"), lane)?;
        // An index has capacity of its own.
        match (self.service == "DynamoDB").then(|| self.first_of(&["IndexName"])).flatten() {
            Some(index) => guards.get(&[guard.name(), "#", index].concat()),
            None => Ok(guard),
        }
    }

    fn first_of(self, members: &[&str]) -> Option<&'a str> {
        // A request has one or two, so this is quicker than hashing each name.
        let rank =
            |(name, value)| Some((members.iter().position(|wanted| *wanted == name)?, value));
        self.members?.iter().filter_map(rank).min().map(|(_, value)| value)
    }
}

/// The guard for `resource`, which is a name, an ARN or a queue's URL.
pub(crate) fn guard(
    guards: &Guards,
    service: &str,
    resource: &str,
    lane: Lane,
) -> Result<Guard, Error> {
    let (account, name) = split(service, resource);
    let get = |name: &str| match lane {
        Lane::Invoke => guards.get(name),
        Lane::AsyncInvoke => guards.get(&[name, "#async"].concat()),
        Lane::Read => guards.get(&[name, "#", &service.to_lowercase(), "-read"].concat()),
        Lane::Write => guards.get(&[name, "#", &service.to_lowercase(), "-write"].concat()),
    };
    let guard = get(name)?;
    match account {
        Some(account) if !guard.belongs_to(account) => get(&[name, "#", account].concat()),
        _ => Ok(guard),
    }
}

/// The name of a resource of any service.
pub(super) fn bare_name(resource: &str) -> &str {
    let service = match resource.split(':').collect::<Vec<_>>()[..] {
        ["http" | "https", ..] => "SQS",
        ["arn", _, service, ..] if service != "lambda" => service,
        _ => "Lambda",
    };
    split(service, resource).1
}

/// The version or alias in a function's name or ARN.
#[cfg(feature = "lambda")]
pub(crate) fn qualifier(function: &str) -> Option<&str> {
    function.split_once(":function:").map_or(function, |(_, name)| name).split(':').nth(1)
}

/// The account, if it is given, and the bare name.
pub(crate) fn split<'a>(service: &str, resource: &'a str) -> (Option<&'a str>, &'a str) {
    if !resource.contains([':', '/']) {
        return (None, resource);
    }
    if service == "Lambda" {
        // Versions and aliases share their function's concurrency.
        let (owner, function) = resource.split_once(":function:").unwrap_or(("", resource));
        let account = owner.rsplit(':').next().filter(|account| !account.is_empty());
        return (account, function.split(':').next().unwrap_or(function));
    }
    if resource.starts_with("arn:") {
        let mut fields = resource.splitn(6, ':').skip(4);
        let account = fields.next();
        let path = fields.next().unwrap_or(resource);
        return (account, path.split_once(['/', ':']).map_or(path, |(_kind, name)| name));
    }
    match resource.rsplit_once('/') {
        Some((owner, queue)) if service == "SQS" => (owner.rsplit('/').next(), queue),
        _ => (None, resource),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_resource_gives_its_name() {
        for (service, resource, account) in [
            ("Lambda", "orders", None),
            ("Lambda", "orders:live", None),
            ("Lambda", "123:function:orders", Some("123")),
            ("Lambda", "arn:aws:lambda:us-east-1:123:function:orders", Some("123")),
            ("Lambda", "arn:aws-cn:lambda:cn-north-1:123:function:orders:$LATEST", Some("123")),
            ("DynamoDB", "orders", None),
            ("DynamoDB", "arn:aws:dynamodb:us-east-1:123:table/orders", Some("123")),
            ("Kinesis", "arn:aws:kinesis:us-east-1:123:stream/orders", Some("123")),
            ("SNS", "arn:aws:sns:us-east-1:123:orders", Some("123")),
            ("SQS", "https://sqs.us-east-1.amazonaws.com/123/orders", Some("123")),
        ] {
            assert_eq!(split(service, resource), (account, "orders"), "{resource}");
            assert_eq!(bare_name(resource), "orders");
        }
    }
}
