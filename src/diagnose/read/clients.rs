//! The guarded SDK clients of one region.

use std::time::Duration;

use aws_types::SdkConfig;

use crate::Settings;
use crate::aws::client::{GuardedClient, guarded_client};

#[derive(Clone)]
pub(super) struct Clients {
    pub config: SdkConfig,
    pub lambda: GuardedClient<aws_sdk_lambda::Client>,
    pub cloudwatch: GuardedClient<aws_sdk_cloudwatch::Client>,
    pub sqs: GuardedClient<aws_sdk_sqs::Client>,
    pub kinesis: GuardedClient<aws_sdk_kinesis::Client>,
}

impl Clients {
    pub fn new(config: &SdkConfig) -> Self {
        let settings =
            Settings::builder().patience(Duration::from_secs(15)).build().unwrap_or_default();
        Self {
            config: config.clone(),
            lambda: guarded_client!("Lambda", aws_sdk_lambda::Client::new(config))
                .with_settings(&settings),
            cloudwatch: guarded_client!("CloudWatch", aws_sdk_cloudwatch::Client::new(config))
                .with_settings(&settings),
            sqs: guarded_client!("SQS", aws_sdk_sqs::Client::new(config)).with_settings(&settings),
            kinesis: guarded_client!("Kinesis", aws_sdk_kinesis::Client::new(config))
                .with_settings(&settings),
        }
    }
}
