//! Tests on outside data, which the project does not hold. `SIDELINE_SAMPLES` names its folder.

use std::fs::File;
use std::path::Path;

use serde_json::Value;
use sideline::handler::{
    DynamoDbRecord, KinesisEventRecord, Record, Source, SqsMessage, caused_by_self,
};
use sideline::sim::{self, Trace};
use sideline::{ReadError, Reader, Settings};

use crate::features::batch::{batch, failures};
use crate::features::consumer::consumer;
use crate::features::loops::function;

pub fn open(name: &str) -> File {
    let folder = std::env::var("SIDELINE_SAMPLES").expect("SIDELINE_SAMPLES names the samples");
    File::open(Path::new(&folder).join(name)).unwrap()
}

#[test]
#[ignore = "needs SIDELINE_SAMPLES"]
fn every_call_of_the_real_traces_is_done_under_any_limit() {
    for (name, calls) in [("azure2021_first998.csv", 998), ("queue_burst_logs_insights.csv", 1524)]
    {
        let trace = Trace::read(open(&format!("traces/{name}"))).unwrap();
        for limit in [1, 5, 25, 200] {
            let replay =
                sim::run(trace.replay(limit, &Settings::builder().seed(1).build().unwrap()));
            assert_eq!((replay.delays.len(), replay.function.executions), (calls, calls as u64));
            assert!(replay.function.peak_concurrency <= limit);
        }
    }
}

fn sample(name: &str) -> Value {
    serde_json::from_reader(open(&format!("{name}.json"))).unwrap()
}

async fn failed_as<S: Source>(event: &Value) -> Vec<String> {
    let handler = batch().build().unwrap().handler(async |_: Record<S>| Ok(()));
    failures(&handler, event["Records"].as_array().unwrap()).await
}

#[tokio::test]
#[ignore = "needs SIDELINE_SAMPLES"]
async fn every_record_of_the_sample_batches_is_read() {
    let mut standard = sample("events/sqs_standard");
    // Its `binaryValue` is a placeholder, which fails that record alone.
    assert_eq!(failed_as::<SqsMessage>(&standard).await.len(), 1);
    for record in standard["Records"].as_array_mut().unwrap() {
        let attributes = record["messageAttributes"].as_object_mut().unwrap().values_mut();
        attributes.for_each(|attribute| attribute["binaryValue"] = "aGk=".into());
    }
    // The recording has expanded the bodies.
    let mut recorded = sample("recorded/sqs_fifo_batch");
    for record in recorded["Records"].as_array_mut().unwrap() {
        record["body"] = record["body"].to_string().into();
    }
    let event = |name: &str| sample(&format!("events/{name}"));
    let rest = ["sqs_fifo", "sqs_from_dlq", "sqs_wrapping_s3", "sqs_empty_body"].map(event);
    for event in [standard, recorded].iter().chain(&rest) {
        assert_eq!(failed_as::<SqsMessage>(event).await, [""; 0]);
    }
    for event in ["kinesis", "kinesis_cloudwatch_logs", "kinesis_wrapping_dynamodb"].map(event) {
        assert_eq!(failed_as::<KinesisEventRecord>(&event).await, [""; 0]);
    }
    assert_eq!(failed_as::<DynamoDbRecord>(&event("dynamodb_stream")).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs SIDELINE_SAMPLES"]
async fn every_sample_failure_record_is_read() {
    let read = async |name| Reader::new().read(sample(name).to_string()).await;
    for (name, reason, attempts) in [
        ("events/async_on_failure", "retries_exhausted", 3),
        ("recorded/async_on_failure_retries_exhausted", "retries_exhausted", 3),
        ("recorded/async_on_failure_zero_concurrency", "zero_reserved_concurrency", 0),
        ("recorded/kinesis_on_failure_s3", "retry_attempts_exhausted", 2),
    ] {
        let [envelope] = &read(name).await.unwrap()[..] else { panic!("{name}") };
        assert_eq!(
            (envelope.reason(), envelope.attempts(), envelope.may_have_run()),
            (reason, attempts, attempts > 0)
        );
        assert!(serde_json::from_slice::<Value>(envelope.payload().unwrap()).unwrap().is_object());
    }
    for name in [
        "events/kinesis_on_failure_sqs",
        "recorded/kinesis_on_failure_sqs",
        "recorded/kinesis_on_failure_age_exceeded",
    ] {
        assert!(matches!(read(name).await, Err(ReadError::Needs("kinesis"))), "{name}");
    }

    let (handler, seen) = consumer(Reader::new());
    let event = sample("events/sqs_from_dlq");
    assert!(failures(&handler, event["Records"].as_array().unwrap()).await.is_empty());
    let source = &event["Records"][0]["attributes"]["DeadLetterQueueSourceArn"];
    assert_eq!(seen.lock().unwrap()[0].record().unwrap()["eventSourceARN"], *source);
}

#[test]
#[ignore = "needs SIDELINE_SAMPLES"]
fn a_sample_event_is_its_own_only_for_the_session_that_caused_it() {
    let caused = |name: &str| {
        caused_by_self(&sample(&format!("events/{name}")), &function("101010101111", "user"))
    };
    assert_eq!(
        ["eventbridge_cloudtrail", "s3_put", "eventbridge_s3_created", "eventbridge"].map(caused),
        [true, false, false, false]
    );
}
