//! The guarded SDK clients of one region.

use std::time::Duration;

use aws_types::SdkConfig;

use crate::{Settings, attach};

#[derive(Clone)]
pub(super) struct Clients {
    pub config: SdkConfig,
    pub lambda: aws_sdk_lambda::Client,
    pub cloudwatch: aws_sdk_cloudwatch::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub kinesis: aws_sdk_kinesis::Client,
}

impl Clients {
    pub fn new(config: &SdkConfig) -> Self {
        let settings =
            Settings::builder().patience(Duration::from_secs(15)).build().unwrap_or_default();
        Self {
            config: config.clone(),
            lambda: attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(config), &settings),
            cloudwatch: attach!(
                aws_sdk_cloudwatch,
                aws_sdk_cloudwatch::Client::new(config),
                &settings
            ),
            sqs: attach!(aws_sdk_sqs, aws_sdk_sqs::Client::new(config), &settings),
            kinesis: attach!(aws_sdk_kinesis, aws_sdk_kinesis::Client::new(config), &settings),
        }
    }
}
