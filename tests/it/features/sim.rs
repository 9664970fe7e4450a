//! The models enforce what AWS does.

use aws_sdk_lambda::config::retry::RetryConfig;
use aws_sdk_lambda::error::ProvideErrorMetadata;
use aws_sdk_lambda::operation::invoke::InvokeError;
use aws_sdk_lambda::types::InvocationType;
use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};
use futures_util::future::join_all;
use sideline::sim::Aws;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{MIB, ms, runs_for, secs};

pub fn without_retries(aws: &Aws) -> aws_config::SdkConfig {
    aws.config().into_builder().retry_config(RetryConfig::disabled()).build()
}

/// Sends `calls` at once, and returns how many ran and the reason for the others.
async fn volley(aws: &Aws, function: &str, calls: usize) -> (usize, String) {
    let client = aws_sdk_lambda::Client::new(&without_retries(aws));
    let results =
        join_all((0..calls).map(|_| Box::pin(client.invoke().function_name(function).send())))
            .await;
    let reason =
        results.iter().find_map(|result| match result.as_ref().err()?.as_service_error()? {
            InvokeError::TooManyRequestsException(throttle) => Some(throttle.reason()?.to_string()),
            _ => None,
        });
    (results.iter().flatten().count(), reason.unwrap_or_default())
}

#[tokio::test(start_paused = true)]
async fn reservations_cap_a_function_and_come_out_of_the_account() {
    let aws = Aws::new();
    aws.account_limit(30).function("reserved").reserve(10);
    aws.function("other");
    assert_eq!(
        volley(&aws, "reserved", 50).await,
        (10, "ReservedFunctionConcurrentInvocationLimitExceeded".into())
    );
    assert_eq!(volley(&aws, "other", 50).await, (20, "ConcurrentInvocationLimitExceeded".into()));
    aws.function("reserved").reserve(None);
    assert_eq!(volley(&aws, "other", 50).await.0, 30);
}

#[tokio::test(start_paused = true)]
async fn requests_a_second_are_capped_at_ten_times_the_limit() {
    let aws = Aws::new();
    aws.account_limit(8).function("reserved").reserve(3).handler(runs_for(ms(0)));
    aws.function("other").handler(runs_for(ms(0)));
    assert_eq!(
        volley(&aws, "reserved", 100).await,
        (30, "ReservedFunctionInvocationRateLimitExceeded".into())
    );
    sleep(secs(1)).await;
    assert_eq!(
        volley(&aws, "other", 100).await,
        (80, "FunctionInvocationRateLimitExceeded".into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_function_adds_a_thousand_environments_in_ten_seconds() {
    let aws = Aws::new();
    aws.account_limit(5000).function("f").handler(runs_for(secs(2)));
    assert_eq!(volley(&aws, "f", 1300).await.0, 1000);
    assert_eq!(volley(&aws, "f", 1300).await.0, 1200);
}

#[tokio::test(start_paused = true)]
async fn only_a_new_environment_starts_cold_and_an_abandoned_execution_keeps_its_slot() {
    let aws = Aws::new();
    aws.function("f").reserve(1).cold_start(secs(1));
    for expected in [ms(1105), ms(105)] {
        let begun = Instant::now();
        assert_eq!((volley(&aws, "f", 1).await.0, begun.elapsed()), (1, expected));
    }
    timeout(ms(10), volley(&aws, "f", 1)).await.unwrap_err();
    assert_eq!(volley(&aws, "f", 1).await.0, 0);
}

#[tokio::test(start_paused = true)]
async fn events_are_accepted_at_once_and_run_when_there_is_room() {
    let aws = Aws::new();
    let function = aws.function("f");
    let client = aws_sdk_lambda::Client::new(&without_retries(&aws));
    function.reserve(2);
    for _ in 0..6 {
        let event = client.invoke().function_name("f").invocation_type(InvocationType::Event);
        assert_eq!(event.send().await.unwrap().status_code, 202);
    }
    assert_eq!(function.stats().executions, 2);
    sleep(secs(10)).await;
    assert_eq!((function.stats().executions, function.stats().peak_concurrency), (6, 2));
}

#[tokio::test(start_paused = true)]
async fn lambda_refuses_unknown_functions_and_bad_payloads() {
    let aws = Aws::new();
    aws.function("f");
    let client = aws_sdk_lambda::Client::new(&without_retries(&aws));
    for (function, payload, code) in [
        ("g", vec![], "ResourceNotFoundException"),
        ("f", b"{".to_vec(), "InvalidRequestContentException"),
        ("f", vec![b' '; 6 * MIB + 1], "RequestEntityTooLargeException"),
    ] {
        let sent = client.invoke().function_name(function).payload(payload.into()).send().await;
        assert_eq!(sent.unwrap_err().code(), Some(code));
    }
}

#[tokio::test(start_paused = true)]
async fn sqs_enforces_its_rules_on_size_characters_and_attributes() {
    let aws = Aws::new();
    let queue = aws.queue("q");
    let client = aws_sdk_sqs::Client::new(&without_retries(&aws));
    let send = |body: &str| client.send_message().queue_url(queue.url()).message_body(body);
    let v =
        || MessageAttributeValue::builder().data_type("String").string_value("v").build().unwrap();
    let attributes =
        |n| (0..n).fold(send("x"), |send, n| send.message_attributes(format!("k{n}"), v()));
    let invalid = Some("InvalidParameterValue");
    for (send, code) in [
        (send(&"x".repeat(MIB)), None),
        (send(&"é".repeat(MIB / 2 + 1)), invalid),
        (send(&"x".repeat(MIB - 8)).message_attributes("k", v()), None),
        (send(&"x".repeat(MIB - 7)).message_attributes("k", v()), invalid),
        (send("\t\n\r \u{D7FF}\u{E000}\u{FFFD}\u{10FFFF}"), None),
        (send("\0"), Some("InvalidMessageContents")),
        (send("\u{FFFE}"), Some("InvalidMessageContents")),
        (send(""), Some("MissingParameter")),
        (attributes(10), None),
        (attributes(11), invalid),
        (send("x").message_attributes("AWS.k", v()), invalid),
        (send("x").queue_url("missing"), Some("QueueDoesNotExist")),
    ] {
        assert_eq!(send.send().await.err().as_ref().and_then(|error| error.code()), code);
    }
    assert_eq!(queue.messages().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_sqs_batch_is_limited_as_a_whole_and_fails_by_entry() {
    let aws = Aws::new();
    let queue = aws.queue("q");
    let client = aws_sdk_sqs::Client::new(&without_retries(&aws));
    let batch = |bodies: &[&str]| {
        let entry = |(id, body): (usize, &&str)| {
            SendMessageBatchRequestEntry::builder()
                .id(id.to_string())
                .message_body(*body)
                .build()
                .unwrap()
        };
        let entries = bodies.iter().enumerate().map(entry).collect();
        client.send_message_batch().queue_url(queue.url()).set_entries(Some(entries)).send()
    };
    assert_eq!(batch(&["x"; 11]).await.unwrap_err().code(), Some("TooManyEntriesInBatchRequest"));
    assert_eq!(
        batch(&[&"x".repeat(MIB), "x"]).await.unwrap_err().code(),
        Some("BatchRequestTooLong")
    );
    assert_eq!(batch(&["a", "\0", "c"]).await.unwrap().failed[0].id, "1");
    assert_eq!(queue.messages(), ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_fifo_queue_drops_repeats_and_locks_a_group_while_one_of_it_is_out() {
    let aws = Aws::new();
    let queue = aws.queue("q.fifo");
    let client = aws_sdk_sqs::Client::new(&without_retries(&aws));
    let send = |id| {
        client.send_message().queue_url(queue.url()).message_body(id).message_deduplication_id(id)
    };
    assert!(send("a1").send().await.is_err());
    for id in ["a1", "a1", "a2", "b1"] {
        send(id).message_group_id(&id[..1]).send().await.unwrap();
    }
    let receive = async || {
        client
            .receive_message()
            .queue_url(queue.url())
            .send()
            .await
            .unwrap()
            .messages
            .unwrap()
            .pop()
    };
    assert_eq!(receive().await.unwrap().body(), Some("a1"));
    assert_eq!(receive().await.unwrap().body(), Some("b1"));
    assert_eq!(receive().await, None);
    sleep(secs(30)).await;
    let again = receive().await.unwrap();
    client
        .delete_message()
        .queue_url(queue.url())
        .set_receipt_handle(again.receipt_handle)
        .send()
        .await
        .unwrap();
    assert_eq!(queue.messages(), ["a2", "b1"]);
}

#[tokio::test(start_paused = true)]
async fn a_shard_takes_a_thousand_records_or_a_mebibyte_a_second() {
    let aws = Aws::new();
    let stream = aws.stream("s");
    let client = aws_sdk_kinesis::Client::new(&without_retries(&aws));
    let put = async |records, bytes| {
        let record = aws_sdk_kinesis::types::PutRecordsRequestEntry::builder().partition_key("k");
        let records = vec![record.data(vec![0; bytes].into()).build().unwrap(); records];
        let sent = client.put_records().stream_name("s").set_records(Some(records)).send().await;
        sent.map(|output| output.failed_record_count.unwrap())
            .map_err(|e| e.code().unwrap().to_owned())
    };
    assert_eq!(join_all([put(500, 1), put(500, 1), put(500, 1)]).await, [Ok(0), Ok(0), Ok(500)]);
    sleep(secs(1)).await;
    assert_eq!(put(3, MIB / 2 - 1).await, Ok(1));
    assert_eq!(put(501, 1).await, Err("ValidationException".into()));
    assert_eq!(put(1, MIB).await, Err("ValidationException".into()));
    assert_eq!(stream.records().len(), 1002);
}
