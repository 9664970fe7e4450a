//! The `X-Amzn-Trace-Id` header.

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;

use crate::Scope;

pub(super) const TRACE: &str = "x-amzn-trace-id";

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
