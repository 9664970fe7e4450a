//! The reads of Lambda's control plane that a diagnosis makes.

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use serde_json::{Value, json};

use super::capacity::Capacity;
use crate::sim::protocol;

const FUNCTIONS_PER_PAGE: usize = 50;

pub(in crate::sim) fn serve(account: &Capacity, uri: &str) -> HttpResponse {
    let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
    let segments: Vec<_> = path.trim_end_matches('/').split('/').collect();
    let output = match segments[..] {
        [.., _, "account-settings"] => account_settings(account),
        [.., _, "functions"] => list_functions(account, query),
        [.., name, "concurrency"] => {
            let reserved = account.functions.get(name).and_then(|function| function.reserved);
            json!({ "ReservedConcurrentExecutions": reserved })
        }
        [.., _, "event-source-mappings"] => json!({ "EventSourceMappings": [] }),
        _ => return protocol::not_modelled(uri),
    };
    protocol::respond(Ok(output))
}

fn account_settings(account: &Capacity) -> Value {
    let reservations = account.functions.values().filter_map(|function| function.reserved);
    let unreserved = reservations.fold(account.limit, u32::saturating_sub);
    json!({
        "AccountLimit": {
            "ConcurrentExecutions": account.limit,
            "UnreservedConcurrentExecutions": unreserved,
        }
    })
}

fn list_functions(account: &Capacity, query: &str) -> Value {
    let marker = query.split('&').find_map(|pair| pair.strip_prefix("Marker=")?.parse().ok());
    let start = marker.unwrap_or(0);
    let end = start + FUNCTIONS_PER_PAGE;
    let names = account.functions.keys().take(end).skip(start);
    let page: Vec<_> = names.map(|name| json!({ "FunctionName": name })).collect();
    let next_marker = (end < account.functions.len()).then(|| end.to_string());
    json!({ "Functions": page, "NextMarker": next_marker })
}
