//! The account's functions, and the routing of an Invoke to one of them.

use std::sync::Arc;

use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use percent_encoding::percent_decode_str;

use super::capacity::Capacity;
use super::function::Function;
use crate::sim::clock::Clock;
use crate::sim::protocol::{self, HttpResult};
use crate::sim::registry::Registry;
use crate::sync::{Mutex, lock};

pub(in crate::sim) struct LambdaService {
    functions: Registry<Function>,
    pub capacity: Arc<Mutex<Capacity>>,
}

impl LambdaService {
    pub fn new(clock: Clock) -> Self {
        Self {
            functions: Registry::default(),
            capacity: Arc::new(Mutex::new(Capacity::new(clock))),
        }
    }

    pub fn set_limit(&self, limit: u32) {
        lock(&self.capacity).limit = limit;
    }

    pub fn function(&self, name: &str) -> Function {
        // The control plane lists a function even if it is never invoked.
        lock(&self.capacity).function(name);
        self.functions.get_or_add(name, || Function::new(name, self.capacity.clone()))
    }

    pub async fn serve(&self, request: &HttpRequest) -> HttpResult {
        let path = request.uri().split_once("/functions/").map(|(_, path)| path);
        let Some((name, _)) = path.and_then(|path| path.split_once("/invocations")) else {
            return Ok(protocol::not_modelled(request.uri()));
        };
        let name = percent_decode_str(name).decode_utf8_lossy();
        match self.functions.get(crate::aws::arn::Resource::parse("Lambda", &name).name) {
            Some(function) => function.faults().apply(function.invoke(request)).await,
            None => Ok(protocol::error(
                404,
                "ResourceNotFoundException",
                &format!("no function {name}"),
            )),
        }
    }
}
