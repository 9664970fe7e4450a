//! Fetches a failed batch from its Kinesis stream.

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::{Record, ShardIteratorType};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::failure::Range;
use crate::aws::own::own_call;
use crate::route::record::Kind;
use crate::{AwsError, Error};

pub(super) async fn records(client: &Client, range: &Range) -> Result<Vec<Value>, Error<AwsError>> {
    let Range { stream_arn: arn, shard_id, start_sequence_number: start, .. } = range;
    let get = client.get_shard_iterator().stream_arn(arn).shard_id(shard_id);
    let get = get
        .shard_iterator_type(ShardIteratorType::AtSequenceNumber)
        .starting_sequence_number(&start.0);
    let mut iterator = own_call!(arn, get).await?.shard_iterator;
    let mut found = Vec::new();
    while let Some(next) = iterator {
        let page =
            own_call!(arn, client.get_records().stream_arn(arn).shard_iterator(next).limit(1000))
                .await?;
        let at_tip = page.records.is_empty() && page.millis_behind_latest.unwrap_or(0) == 0;
        let more = range.collect(
            Kind::Kinesis,
            page.records.iter().map(|r| as_event(r, range)),
            &mut found,
        );
        iterator = page.next_shard_iterator.filter(|_| more && !at_tip);
    }
    Ok(found)
}

fn as_event(record: &Record, range: &Range) -> Value {
    json!({
        "eventSource": "aws:kinesis",
        "eventName": "aws:kinesis:record",
        "eventVersion": "1.0",
        "eventID": format!("{}:{}", range.shard_id, record.sequence_number),
        "eventSourceARN": range.stream_arn,
        "awsRegion": range.stream_arn.split(':').nth(3),
        "kinesis": {
            "kinesisSchemaVersion": "1.0",
            "partitionKey": record.partition_key().unwrap_or_default(),
            "sequenceNumber": record.sequence_number,
            "approximateArrivalTimestamp": record.approximate_arrival_timestamp.map_or(0.0, |at| at.as_secs_f64()),
            "data": BASE64_STANDARD.encode(&record.data),
        },
    })
}
