//! A Lambda function that invokes another.

use aws_sdk_lambda::primitives::Blob;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let lambda = aws_sdk_lambda::Client::new(&aws_config::load_from_env().await);
    let handler = async |event: LambdaEvent<Value>| {
        let payload = Blob::new(event.payload.to_string());
        lambda.invoke().function_name("orders").payload(payload).send().await?;
        Ok::<_, Error>(())
    };
    lambda_runtime::run(service_fn(handler)).await
}
