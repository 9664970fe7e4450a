//! The same function, with the invocation's deadline, a guard, the learned rules and a side line.

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;
use sideline::{Invoker, LambdaSink, Router, Rule};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let lambda = aws_sdk_lambda::Client::new(&aws_config::load_from_env().await);
    let router = Router::builder(Invoker::new(&lambda, "orders"), LambdaSink::new(&lambda, "side"))
        .key_by(|request| request.tenant_id().map(Into::into))
        .divert_if(Rule::anomalous())
        .build()?;
    let handler = async |event: LambdaEvent<Value>| {
        router.send(event.payload.to_string()).await?;
        Ok::<_, Error>(())
    };
    lambda_runtime::run(sideline::handler::scoped(service_fn(handler))).await
}
