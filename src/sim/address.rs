//! The simulated account's endpoint, id and ARNs.

/// The SDK needs an endpoint, but requests stay in the process and nothing connects to it.
pub(super) const ENDPOINT: &str = "http://127.0.0.1";

pub(super) const ACCOUNT: &str = "123456789012";

pub(super) fn arn(service: &str, resource: &str) -> String {
    format!("arn:aws:{service}:us-east-1:{ACCOUNT}:{resource}")
}
