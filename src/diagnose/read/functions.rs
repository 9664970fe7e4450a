//! Reads the functions and their reservations, which both a diagnosis and an audit need.

use aws_sdk_lambda::types::{EventSourceMappingConfiguration, FunctionConfiguration};

use super::inspection::Inspection;
use super::paging::list;
use super::response::{is_not_found, non_negative};
use crate::aws::own_call::send;
use crate::aws::target::ANY_RESOURCE;
use crate::diagnose::limits::is_edge_replica;

/// How many functions are asked about at once. Lambda's control plane takes about 15 requests a second.
pub(super) const CONCURRENT_READS: usize = 4;

impl Inspection<'_> {
    pub(super) async fn functions(&self) -> Option<Vec<FunctionConfiguration>> {
        list!(
            self,
            "lambda:ListFunctions",
            self.aws.lambda.read(ANY_RESOURCE),
            self.aws.lambda.sdk.list_functions(),
            set_marker,
            next_marker,
            functions
        )
        .await
    }

    /// `None` if it cannot be read, and `Some(None)` if the function has none.
    pub(super) async fn reservation(&self, name: &str) -> Option<Option<u32>> {
        let action = "lambda:GetFunctionConcurrency";
        let output = send!(
            self.aws.lambda.read(name),
            self.aws.lambda.sdk.get_function_concurrency().function_name(name)
        )
        .await;
        // A deleted function, or a Lambda@Edge replica, still has metrics.
        if is_not_found(&output) || is_edge_replica(name) {
            return Some(None);
        }
        Some(self.ok_or_gap(action, output)?.reserved_concurrent_executions.map(non_negative))
    }

    /// The event source mappings of one function, or of all.
    pub(super) async fn mappings(
        &self,
        function: Option<&str>,
    ) -> Option<Vec<EventSourceMappingConfiguration>> {
        let listing = self.aws.lambda.sdk.list_event_source_mappings();
        let listing = listing.set_function_name(function.map(Into::into));
        list!(
            self,
            "lambda:ListEventSourceMappings",
            self.aws.lambda.read(ANY_RESOURCE),
            listing.clone(),
            set_marker,
            next_marker,
            event_source_mappings
        )
        .await
    }
}
