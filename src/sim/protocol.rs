//! Reads requests and writes responses in the services' HTTP and JSON protocols.

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) type HttpResult = Result<HttpResponse, ConnectorError>;

/// A status outside `100..1000` becomes 500.
pub(super) fn response(status: u16, body: impl Into<SdkBody>) -> HttpResponse {
    let status = status.try_into().or(500.try_into()).expect("500 is a status");
    HttpResponse::new(status, body.into())
}

/// The output of an operation in one of the JSON protocols.
pub(super) type Output = Result<Value, Rejection>;

pub(super) fn respond(output: Output) -> HttpResponse {
    output.map_or_else(Into::into, |body| response(200, body.to_string()))
}

/// Rejects the request unless `condition` is true.
pub(super) fn check(
    condition: bool,
    code: &'static str,
    message: impl Into<String>,
) -> Result<(), Rejection> {
    if condition { Ok(()) } else { Err(reject(code, message)) }
}

pub(super) fn reject(code: &'static str, message: impl Into<String>) -> Rejection {
    Rejection { code, message: message.into() }
}

pub(super) fn error(status: u16, code: &str, message: &str) -> HttpResponse {
    error_with(status, code, json!({ "message": message }))
}

pub(super) fn error_with(status: u16, code: &str, mut body: Value) -> HttpResponse {
    body["__type"] = code.into();
    response(status, body.to_string())
}

pub(super) fn not_modelled(what: &str) -> HttpResponse {
    error(400, "NotModelled", &format!("the simulator does not model {what}"))
}

pub(super) fn body(request: &HttpRequest) -> &[u8] {
    request.body().bytes().unwrap_or_default()
}

/// The input of an operation in one of the JSON protocols.
pub(super) fn input<T: DeserializeOwned>(request: &HttpRequest) -> Result<T, Rejection> {
    serde_json::from_slice(body(request)).or(Err(reject("MissingParameter", "a member is missing")))
}

/// The code and message of a 400.
#[derive(Clone, Debug)]
pub(super) struct Rejection {
    pub code: &'static str,
    pub message: String,
}

impl From<Rejection> for HttpResponse {
    fn from(Rejection { code, message }: Rejection) -> Self {
        error(400, code, &message)
    }
}
