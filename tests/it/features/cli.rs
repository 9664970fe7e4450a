//! The `sideline` binary.

use std::process::Command;
use std::time::SystemTime;

use aws_sdk_cloudwatch::types::{Dimension, MetricDatum};
use aws_sdk_lambda::types::{
    DestinationConfig, EventSourcePosition, FunctionResponseType, OnFailure, ScalingConfig,
};
use aws_sdk_sqs::types::QueueAttributeName::{RedrivePolicy, VisibilityTimeout};
use serde_json::{Value, json};
use sideline::{Invoker, Router, Rule, SqsSink};

use crate::features::diagnose::EXAMPLE;
use crate::features::ministack::{Stack, log_of};
use crate::features::patterns::arn;
use crate::support::secs;

/// The exit code, standard output and standard error. Without ministack, no endpoint answers.
pub fn sideline(arguments: &str) -> (i32, String, String) {
    let endpoint = std::env::var("SIDELINE_MINISTACK").unwrap_or("http://127.0.0.1:1".into());
    let mut command = Command::new(env!("CARGO_BIN_EXE_sideline"));
    command.env_clear().current_dir(env!("CARGO_TARGET_TMPDIR")).args(arguments.split(' ')).envs([
        ("AWS_ENDPOINT_URL", &*endpoint),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn scratch(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

#[test]
fn the_demo_is_labelled_as_simulated_in_every_form_and_clean_in_a_pipe() {
    let (code, text, errors) = sideline("diagnose --demo --html demo.html");
    assert!(
        code == 0 && text.starts_with("SIMULATED") && !text.contains('\u{1b}') && errors.is_empty()
    );
    assert!(std::fs::read_to_string(scratch("demo.html")).unwrap().contains("<h1>SIMULATED"));
    let report: Value = serde_json::from_str(&sideline("diagnose --demo --json").1).unwrap();
    assert_eq!(
        (&report["simulated"], &report["suspects"][0]["cause"]),
        (&json!(true), &json!("longer_duration"))
    );
    assert!(text.contains(&format!(
        "Suspect       {}:",
        report["suspects"][0]["function"].as_str().unwrap()
    )));
}

#[test]
fn simulate_finds_the_least_reservation() {
    // Seven calls of a minute each overlap.
    let rows: String = (0..7).map(|n| format!("{},60\n", 60 + n)).collect();
    std::fs::write(scratch("trace.csv"), format!("end_timestamp,duration\n{rows}")).unwrap();
    assert!(sideline("simulate trace.csv").1.starts_with("Reserve 7:"));
    assert!(sideline("simulate trace.csv --p99 90s").1.starts_with("Reserve 4:"));
    assert!(sideline("simulate trace.csv --concurrency 2").1.contains("peak concurrency  2"));
    assert_eq!(sideline("simulate trace.csv --p99 1ms").0, 1);
}

#[test]
fn bad_arguments_name_their_cause() {
    for (arguments, cause) in [
        ("diagnose --since yesterday", "an age such as 36h"),
        ("diagnose --since 1h --until 2h", "before --until"),
        ("check --allow nothing", "no-side-line"),
        ("simulate absent.csv", "absent.csv"),
        ("redrive a-stream --function f", "--checkpoint"),
        ("peek a-stream --region a,b", "one region"),
    ] {
        let (code, _, errors) = sideline(arguments);
        assert!(code == 2 && errors.contains(cause), "{arguments}: {errors}");
    }
}

#[tokio::test]
#[ignore = "needs ministack: run scripts/test-long"]
async fn diagnose_reads_cloudwatch_on_ministack() {
    // A region of its own, since ministack's metrics of real invokes are wrong.
    let config = Stack::connect()
        .await
        .config
        .into_builder()
        .region(aws_config::Region::new("eu-west-3"))
        .build();
    let mut put =
        aws_sdk_cloudwatch::Client::new(&config).put_metric_data().namespace("AWS/Lambda");
    let quota = aws_sdk_lambda::Client::new(&config).get_account_settings().send().await.unwrap();
    assert_eq!(quota.account_limit.unwrap().concurrent_executions, 1000);
    let start = SystemTime::now() - secs(3 * 86_400);
    for n in 0..5 {
        let datum = |metric, function: Option<&str>, value| {
            let dimension = function
                .map(|name| vec![Dimension::builder().name("FunctionName").value(name).build()]);
            let datum = MetricDatum::builder().metric_name(metric).set_dimensions(dimension);
            datum.timestamp((start + secs(60 * n as u64)).into()).value(value).build()
        };
        let throttles = if n == 2 { 40.0 } else { 0.0 };
        put = put.metric_data(datum(
            "ConcurrentExecutions",
            None,
            EXAMPLE.iter().map(|(_, own)| own[n]).sum(),
        ));
        put = put.metric_data(datum("Throttles", None, throttles)).metric_data(datum(
            "Throttles",
            Some("func3"),
            throttles,
        ));
        put = EXAMPLE.iter().fold(put, |put, (name, own)| {
            put.metric_data(datum("ConcurrentExecutions", Some(name), own[n]))
        });
    }
    put.send().await.unwrap();

    let (code, output, errors) = sideline("diagnose --region eu-west-3 --until 1d --json");
    let report: Value = serde_json::from_str(&output).expect(&errors);
    assert_eq!((code, &report["regions"][0]["gaps"]), (0, &json!([])));
    assert_eq!(
        [&report["suspects"][0]["function"], &report["suspects"][0]["wall"]],
        ["func2", "account_quota"]
    );
    assert_eq!(report["regions"][0]["episodes"][0]["victims"], json!(["func3"]));
}

#[tokio::test]
#[ignore = "needs ministack: run scripts/test-long"]
async fn check_finds_each_fault_and_passes_good_wiring_on_ministack() {
    let stack = Stack::connect().await;
    let lambda = &stack.lambda;
    let queue = |name: &str| arn("sqs", name);
    for (name, reserved) in [
        ("bare", 1),
        ("careless", 1),
        ("good", 10),
        ("good-side", 2),
        ("small", 2),
        ("large-side", 9),
        ("circle", 2),
    ] {
        stack.function(name, "sqs_worker", reserved, &[]).await;
    }
    for (name, dead) in [
        ("good-side", None),
        ("large-side", None),
        ("circle", None),
        ("good", Some("good-side")),
        ("small", Some("large-side")),
    ] {
        let mut create =
            stack.sqs.create_queue().queue_name(name).attributes(VisibilityTimeout, "180");
        if let Some(dead) = dead {
            create = create.attributes(
                RedrivePolicy,
                json!({ "deadLetterTargetArn": queue(dead), "maxReceiveCount": 5 }).to_string(),
            );
        }
        create.send().await.unwrap();
        let mapping =
            lambda.create_event_source_mapping().function_name(name).event_source_arn(queue(name));
        let mapping =
            mapping.scaling_config(ScalingConfig::builder().maximum_concurrency(2).build());
        mapping
            .function_response_types(FunctionResponseType::ReportBatchItemFailures)
            .send()
            .await
            .unwrap();
    }
    let back = DestinationConfig::builder()
        .on_failure(OnFailure::builder().destination(queue("circle")).build());
    lambda
        .put_function_event_invoke_config()
        .function_name("circle")
        .destination_config(back.build())
        .send()
        .await
        .unwrap();
    stack.queue("careless").await;
    let kinesis = aws_sdk_kinesis::Client::new(&stack.config);
    kinesis.create_stream().stream_name("careless").shard_count(2).send().await.unwrap();
    for (source, start) in [
        (queue("careless"), None),
        (arn("kinesis", "stream/careless"), Some(EventSourcePosition::Latest)),
    ] {
        let mapping =
            lambda.create_event_source_mapping().function_name("careless").event_source_arn(source);
        mapping.set_starting_position(start).send().await.unwrap();
    }

    for (functions, expected) in [
        ("good good-side", ""),
        ("bare", "no-side-line"),
        ("bare --allow no-side-line", ""),
        ("small", "large-side-line"),
        ("circle", "loop"),
        (
            "careless",
            "no-side-line no-side-line no-partial-replies no-partial-replies short-visibility endless-retries low-reservation",
        ),
    ] {
        let (code, text, errors) = sideline(&format!("check {functions}"));
        let rules: Vec<_> = text.lines().filter_map(|line| line.split(['[', ']']).nth(1)).collect();
        assert_eq!(
            (code, &*rules.join(" ")),
            (i32::from(!expected.is_empty()), expected),
            "{text}{errors}"
        );
    }
    assert_eq!(sideline("check absent").0, 2);
}

#[tokio::test]
#[ignore = "needs ministack: run scripts/test-long"]
async fn peek_and_a_dry_run_leave_everything_and_redrive_sends_it_on_ministack() {
    let stack = Stack::connect().await;
    stack.function("again", "worker", 4, &[]).await;
    let url = stack.queue("again").await;
    let router =
        Router::builder(Invoker::new(&stack.lambda, "again"), SqsSink::new(&stack.sqs, &url));
    let router = router
        .divert_if(Rule::larger_than(8))
        .divert_if(Rule::when("test", |_| true))
        .build()
        .unwrap();
    for payload in [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3,"pad":"secret"}"#] {
        router.send(payload).await.unwrap();
    }
    let handled = || std::fs::read_to_string(log_of("again")).unwrap().matches("handled").count();

    let (code, counts, notice) = sideline(&format!("peek {url}"));
    assert_eq!((code, &*counts), (0, "       2  test\n       1  too_large\n       3  in all\n"));
    assert!(notice.contains("receive count"));
    let shown: Value =
        serde_json::from_str(&sideline(&format!("peek {url} --payloads --reason too_large")).1)
            .unwrap();
    assert_eq!(shown["payload"]["text"], r#"{"n":3,"pad":"secret"}"#);
    assert!(
        sideline(&format!("redrive {url} --function again --dry-run"))
            .1
            .ends_with("0 done, 3 would be sent\n")
    );
    assert_eq!(handled(), 0);
    assert!(
        sideline(&format!("redrive {url} --function again --reason test"))
            .1
            .ends_with("2 done, 1 filtered out\n")
    );
    assert_eq!((handled(), stack.drain(&url).await.len()), (2, 1));
}
