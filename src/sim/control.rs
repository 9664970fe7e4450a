//! The reads of Lambda's control plane that a diagnosis makes.

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use serde_json::json;

use super::capacity::Capacity;
use super::wire;

const FUNCTIONS_A_PAGE: usize = 50;

pub(super) fn serve(account: &Capacity, uri: &str) -> HttpResponse {
    let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
    let output = match path.trim_end_matches('/').rsplit('/').take(2).collect::<Vec<_>>()[..] {
        ["account-settings", _] => {
            let quota = account.limit;
            let unreserved = account
                .functions
                .values()
                .filter_map(|slots| slots.reserved)
                .fold(account.limit, u32::saturating_sub);
            json!({ "AccountLimit": { "ConcurrentExecutions": quota, "UnreservedConcurrentExecutions": unreserved } })
        }
        ["functions", _] => {
            let marker = query
                .split('&')
                .find_map(|pair| pair.strip_prefix("Marker=")?.parse().ok())
                .unwrap_or(0);
            let names = account.functions.keys();
            let next = marker + FUNCTIONS_A_PAGE;
            let page: Vec<_> = names
                .clone()
                .take(next)
                .skip(marker)
                .map(|name| json!({ "FunctionName": name }))
                .collect();
            json!({ "Functions": page, "NextMarker": (next < names.len()).then(|| next.to_string()) })
        }
        ["concurrency", name] => {
            json!({ "ReservedConcurrentExecutions": account.functions.get(name).and_then(|slots| slots.reserved) })
        }
        ["event-source-mappings", _] => json!({ "EventSourceMappings": [] }),
        _ => return wire::not_modelled(uri),
    };
    wire::respond(Ok(output))
}
