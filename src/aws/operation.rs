//! What the SDK knows of a request: its operation, and the members that name a target or a token.

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, Metadata};
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::telemetry::CapturedTelemetryAttributes;

use super::dynamodb::request::only_table;
use super::target::{self, ANY_RESOURCE, Lane};
use crate::{Error, Guard, Guards};

/// The input members that name a target. If a request has several, the first counts.
const TARGET_MEMBERS: &[&str] = &[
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
];

/// The input members that are idempotency tokens.
const TOKEN_MEMBERS: &[&str] = &[
    "ClientToken",
    "clientToken",
    "ClientRequestToken",
    "DurableExecutionName",
    "MessageDeduplicationId",
];

/// The input member that names an index of a DynamoDB table.
const INDEX_MEMBER: &str = "IndexName";

/// How the names of operations that only read begin.
const READ_VERBS: &[&str] =
    &["Get", "BatchGet", "TransactGet", "List", "Describe", "Head", "Query", "Scan", "Receive"];

/// The input members that the SDK is asked to capture.
pub fn input_members() -> impl Iterator<Item = &'static str> {
    TARGET_MEMBERS.iter().chain(TOKEN_MEMBERS).copied().chain([INDEX_MEMBER])
}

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
        let guard = target::guard(guards, self.service, resource.unwrap_or(ANY_RESOURCE), lane)?;
        // An index has capacity of its own.
        if self.service == "DynamoDB"
            && let Some(index) = self.first_of(&[INDEX_MEMBER])
        {
            return guards.get(&[guard.name(), "#", index].concat());
        }
        Ok(guard)
    }

    fn first_of(self, members: &[&str]) -> Option<&'a str> {
        // A request has one or two, so this is quicker than hashing each name.
        let rank =
            |(name, value)| Some((members.iter().position(|wanted| *wanted == name)?, value));
        self.members?.iter().filter_map(rank).min().map(|(_, value)| value)
    }
}
