//! The options that `peek` and `redrive` share: which side line, and which of its payloads.

use std::time::Duration;

use aws_config::SdkConfig;
use clap::Args;
use humantime_serde::re::humantime;
use sideline::{Checkpoint, Invoker, Reader, Redrive, RedriveBuilder, S3Store};

#[derive(Args)]
pub struct Selection {
    /// An SQS queue's URL, or a Kinesis stream's name or ARN
    side_line: String,
    /// Only payloads with this reason
    #[arg(long, value_delimiter = ',')]
    reason: Vec<String>,
    /// Only payloads that were diverted at least this long ago, such as 10m
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only payloads that were diverted less than this long ago
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    newer_than: Option<Duration>,
    /// Stops after this many payloads
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Where in S3 messages may point to, if they do
    #[arg(long, value_name = "BUCKET[/PREFIX]")]
    store: Vec<String>,
}

impl Selection {
    pub fn is_queue(&self) -> bool {
        self.side_line.contains("://")
    }

    /// A redrive of the selected payloads to `function`.
    pub fn redrive_builder(
        &self,
        config: &SdkConfig,
        function: &str,
        checkpoint: &Checkpoint,
    ) -> RedriveBuilder {
        let kinesis = aws_sdk_kinesis::Client::new(config);
        let s3 = aws_sdk_s3::Client::new(config);
        let invoker = Invoker::new(&aws_sdk_lambda::Client::new(config), function);
        let mut redrive = if self.is_queue() {
            Redrive::from_sqs(&aws_sdk_sqs::Client::new(config), &self.side_line, invoker)
        } else {
            Redrive::from_kinesis(&kinesis, &self.side_line, checkpoint, invoker)
        };
        if !self.reason.is_empty() {
            redrive = redrive.reasons(&self.reason);
        }
        if let Some(age) = self.older_than {
            redrive = redrive.older_than(age);
        }
        if let Some(age) = self.newer_than {
            redrive = redrive.newer_than(age);
        }
        let streams = aws_sdk_dynamodbstreams::Client::new(config);
        let mut reader = Reader::new().kinesis(&kinesis).dynamodb_streams(&streams);
        for location in &self.store {
            let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
            reader = reader.store(S3Store::new(&s3, bucket).prefix(prefix));
        }
        redrive.reader(reader).limit(self.limit.unwrap_or(u64::MAX))
    }

    /// Says that reading a queue has an effect, even in a run that sends and deletes nothing.
    pub fn warn_of_receive_count(&self) {
        if self.is_queue() {
            eprintln!(
                "Reading hides each message until the end, and adds one to its receive count. That counts toward maxReceiveCount, if this queue has a dead-letter queue."
            );
        }
    }
}
