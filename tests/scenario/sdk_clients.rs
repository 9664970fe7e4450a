//! The real SDK clients, on a transport that goes to a world's service.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::types::AttributeValue;
use aws_sdk_lambda::config::retry::RetryPartition;
use aws_sdk_lambda::config::timeout::TimeoutConfig;
use aws_sdk_lambda::primitives::Blob;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use sideline::{Settings, Throttle, attach, sim};

use super::worlds::{Answer, Api, Call, Caller, Played, Running, World, secs};

/// Plays a world with `attach!` on each client, or without.
pub fn play(world: &World, is_guarded: bool) -> Played {
    world.play(|service, number| {
        // The SDK's retry quota belongs to the process, and each of these clients stands for one.
        static PARTITIONS: AtomicU32 = AtomicU32::new(0);
        let partition = RetryPartition::new(format!("world-{}", PARTITIONS.fetch_add(1, Relaxed)));
        let transport =
            Transport { service: service.clone(), api: world.api, calls: Arc::default() };
        let connector = SharedHttpConnector::new(transport.clone());
        let http = http_client_fn(move |_, _| connector.clone());
        let config = sim::Aws::new().config().into_builder().http_client(http).build();
        let lambda =
            aws_sdk_lambda::config::Builder::from(&config).retry_partition(partition.clone());
        let mut lambda = aws_sdk_lambda::Client::from_conf(lambda.build());
        let table = aws_sdk_dynamodb::config::Builder::from(&config).retry_partition(partition);
        let mut table = aws_sdk_dynamodb::Client::from_conf(table.build());
        if let Some(number) = number.filter(|_| is_guarded) {
            let settings = Settings::builder().seed(world.seed << 16 | number as u64);
            let settings = settings.build().unwrap();
            lambda = attach!(aws_sdk_lambda, lambda, settings.clone());
            table = attach!(aws_sdk_dynamodb, table, settings);
        }
        Clients { lambda, table, transport }
    })
}

#[derive(Clone)]
struct Clients {
    lambda: aws_sdk_lambda::Client,
    table: aws_sdk_dynamodb::Client,
    transport: Transport,
}

impl Caller for Clients {
    async fn call(self, call: Call) -> bool {
        let id = {
            let mut calls = self.transport.calls.lock().unwrap();
            let id = calls.len();
            calls.insert(id, call);
            id.to_string()
        };
        let mut timeouts = TimeoutConfig::builder();
        timeouts.set_operation_timeout(call.timeout.map(secs));
        let timeouts = timeouts.build();
        match self.transport.api {
            Api::Invoke => {
                let invoke = self.lambda.invoke().function_name("f").payload(Blob::new(id));
                let config = aws_sdk_lambda::config::Builder::default().timeout_config(timeouts);
                Box::pin(invoke.customize().config_override(config).send()).await.is_ok()
            }
            Api::Read => {
                let read = self.table.get_item().table_name("t").key("id", AttributeValue::N(id));
                let config = aws_sdk_dynamodb::config::Builder::default().timeout_config(timeouts);
                Box::pin(read.customize().config_override(config).send()).await.is_ok()
            }
        }
    }
}

#[derive(Clone, Debug)]
struct Transport {
    service: Arc<Running>,
    api: Api,
    /// By the number that is in each request's body.
    calls: Arc<Mutex<HashMap<usize, Call>>>,
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let body = request.body().bytes().unwrap().iter().map(|byte| char::from(*byte));
        let id: usize = body.filter(char::is_ascii_digit).collect::<String>().parse().unwrap();
        let call = self.calls.lock().unwrap()[&id];
        let Self { service, api, .. } = self.clone();
        HttpConnectorFuture::new(async move { response(service.request(call).await, api) })
    }
}

fn response(answer: Answer, api: Api) -> Result<HttpResponse, ConnectorError> {
    let (status, code, reason) = match (answer, api) {
        (Answer::Done, _) => return Ok(HttpResponse::new(200.try_into().unwrap(), "{}".into())),
        (Answer::Reset, _) => {
            return Err(ConnectorError::io(io::Error::from(io::ErrorKind::ConnectionReset).into()));
        }
        (Answer::Fault, Api::Invoke) => (500, "ServiceException", ""),
        (Answer::Fault, Api::Read) => (500, "InternalServerError", ""),
        (Answer::Throttled(_), Api::Read) => (400, "ProvisionedThroughputExceededException", ""),
        (Answer::Throttled(by), Api::Invoke) => {
            let reason = match by {
                Throttle::Account => "ConcurrentInvocationLimitExceeded",
                Throttle::Rate => "FunctionInvocationRateLimitExceeded",
                _ => "ReservedFunctionConcurrentInvocationLimitExceeded",
            };
            (429, "TooManyRequestsException", reason)
        }
    };
    let body = format!(r#"{{"__type":"{code}","Reason":"{reason}"}}"#);
    Ok(HttpResponse::new(status.try_into().unwrap(), body.into()))
}
