//! The diagnosis, on simulated incidents and on awkward data.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use ciborium::cbor;
use sideline::diagnose::{
    self, Cause, Episode, Inspector, Limits, QueueMapping, Report, Status, Usage, Wall, Window,
};
use sideline::sim::{self, Execution, Incident};

use crate::scenario::incidents::judge;
use crate::support::secs;

const DAY: Duration = Duration::from_secs(86_400);

pub const EXAMPLE: [(&str, [f64; 5]); 3] = [
    ("func1", [150.0, 150.0, 150.0, 130.0, 140.0]),
    ("func2", [210.0, 180.0, 570.0, 300.0, 200.0]),
    ("func3", [300.0, 280.0, 280.0, 300.0, 350.0]),
];

fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.region = "us-east-1".into();
    limits.quota = Some(1000);
    limits.unreserved = Some(1000);
    limits
}

/// From 10:04.
fn window(functions: &[(&str, [f64; 5])]) -> Window {
    let mut window = Window::new(UNIX_EPOCH + secs(10 * 3600 + 4 * 60), secs(60));
    window.region.concurrency =
        (0..5).map(|n| functions.iter().map(|(_, own)| own[n]).sum()).collect();
    for (name, concurrency) in functions {
        let mut usage = Usage::default();
        usage.concurrency = concurrency.into();
        window.functions.insert(name.to_string(), usage);
    }
    window
}

fn blamed(episode: &Episode) -> Vec<(&str, Wall)> {
    episode.suspects.iter().map(|suspect| (&*suspect.function, suspect.wall)).collect()
}

#[test]
fn the_function_that_spiked_is_blamed_and_not_the_one_that_is_always_large() {
    for throttles in [0.0, 40.0] {
        let mut window = window(&EXAMPLE);
        window.region.throttles = vec![0.0, 0.0, throttles, 0.0, 0.0];
        window.functions.get_mut("func3").unwrap().throttles = window.region.throttles.clone();
        let episode = window.explain(2, &limits());
        assert_eq!(blamed(&episode), [("func2", Wall::AccountQuota)]);
        assert_eq!(
            (episode.suspects[0].cause, &episode.always_large),
            (Cause::Unknown, &vec!["func1".into(), "func3".into()])
        );
        assert_eq!(episode.victims.len(), usize::from(throttles > 0.0));
        assert!(episode.to_string().starts_with("1970-01-01 10:06"));
        assert!(
            episode.remedies[0]
                .command
                .starts_with("aws lambda put-function-concurrency --function-name func2")
        );
    }
}

#[test]
fn throttles_count_as_requests_and_a_queue_is_told_to_cap_its_pollers() {
    let mut window = window(&[("f", [2.0, 2.0, 10.0, 2.0, 2.0])]);
    let mut limits = limits();
    let mut mapping = QueueMapping::default();
    window.region.throttles = vec![0.0, 0.0, 90.0, 0.0, 0.0];
    let usage = window.functions.get_mut("f").unwrap();
    usage.throttles = window.region.throttles.clone();
    usage.invocations = vec![10.0; 5];
    usage.duration_ms = vec![30_000.0; 5];
    mapping.function = "f".into();
    mapping.uuid = "u-1".into();
    limits.reserved = [("f".into(), Some(10))].into();
    limits.mappings = vec![mapping];
    let episode = window.explain(2, &limits);
    assert_eq!(blamed(&episode), [("f", Wall::ReservedConcurrency)]);
    let text = episode.to_string();
    for expected in [
        "90% of its requests",
        "--reserved-concurrent-executions 63",
        "--uuid u-1 --scaling-config 'MaximumConcurrency=10'",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
}

#[test]
fn a_lambda_at_edge_replica_is_blamed_but_given_no_reservation() {
    let episode =
        window(&[("us-east-1.edge", EXAMPLE[1].1), ("steady", [430.0; 5])]).explain(2, &limits());
    assert_eq!(blamed(&episode), [("us-east-1.edge", Wall::AccountQuota)]);
    assert!(episode.remedies.iter().map(|remedy| &remedy.command[..18]).eq(["aws service-quotas"]));
}

#[test]
fn any_numbers_are_explained_without_a_panic() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let index = rng.usize(..14);
        let mut series = || -> Vec<f64> {
            (0..[0, 12, 12, 5][rng.usize(..4)])
                .map(|_| [0.0, 0.0, 1.0, 970.0, 1e18, f64::NAN][rng.usize(..6)])
                .collect()
        };
        let mut usage = || {
            let mut u = Usage::default();
            for metric in [
                &mut u.invocations,
                &mut u.duration_ms,
                &mut u.concurrency,
                &mut u.errors,
                &mut u.throttles,
                &mut u.claimed,
            ] {
                *metric = series();
            }
            u
        };
        let mut window = window(&[]);
        let mut limits = limits();
        window.region = usage();
        window.functions = ["a", "b"].map(|name| (name.into(), usage())).into();
        limits.reserved.insert("a".into(), [None, Some(0), Some(900)][seed as usize % 3]);
        let episode = window.explain(index, &limits);
        assert!(episode.suspects.len() <= 3 && !episode.to_string().is_empty());
    }
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn the_right_wall_cause_and_function_come_first_and_healthy_accounts_get_no_finding() {
    let tally = judge(0..126);
    println!("{:#?}", tally.misses);
    assert_eq!((tally.incidents, tally.healthy, tally.false_alarms), (108, 18, 0));
    // A loop that fills its wall at once, before Lambda stops it, looks like traffic. There are 18 loops.
    assert!(
        tally.loops_taken_for_traffic <= 9
            && tally.misses.len() - tally.loops_taken_for_traffic <= 2
    );
}

fn now(aws: &sim::Aws) -> SystemTime {
    aws.config().time_source().unwrap().now()
}

#[tokio::test(start_paused = true)]
async fn two_thousand_busy_functions_take_at_most_sixty_requests() {
    let aws = sim::Aws::new();
    let lambda = aws_sdk_lambda::Client::new(&aws.config());
    let names: Vec<_> = (0..2000).map(|n| format!("f{n}")).collect();
    for name in &names {
        aws.function(name).handler(|_| Execution::returns("").after(secs(5)));
    }
    // More episodes than are explained, each with 600 functions in it, and then a peak.
    for episode in 0..7 {
        aws.account_limit(if episode < 6 { 620 } else { 1000 });
        let calls = names
            .iter()
            .cycle()
            .skip(episode * 300)
            .take(600)
            .chain(std::iter::repeat_n(&names[7], 50));
        futures_util::future::join_all(
            calls.map(|name| lambda.invoke().function_name(name).send()),
        )
        .await;
        tokio::time::sleep(DAY * 9 / 10).await;
    }
    aws.account_limit(620);
    let report = Inspector::new(&aws.config()).diagnose(now(&aws) - 7 * DAY, now(&aws)).await;
    println!("{} requests, ${}", report.requests, report.cost());
    assert_eq!((report.episodes_found, report.episodes.len()), (6, 6));
    assert!((50..=60).contains(&report.requests) && report.suspects()[0].function == "f7");
    assert!(report.gaps.len() == 1 && report.gaps[0].contains("largest 500"));
}

#[tokio::test(start_paused = true)]
async fn older_spans_are_read_at_the_resolution_that_is_left() {
    let Incident { aws, culprit, .. } = Incident::run(5).await;
    for (days, period) in [(13, 60), (20, 300), (100, 3600)] {
        let report =
            Inspector::new(&aws.config()).diagnose(now(&aws) - days * DAY, now(&aws)).await;
        assert_eq!((report.episodes[0].window.period, &report.gaps), (secs(period), &vec![]));
        assert_eq!(report.suspects()[0].function, culprit.as_ref().unwrap().function);
    }
}

/// The simulated account, with some answers of our own.
#[derive(Clone, Debug)]
struct Meddler(sim::Aws, fn(&HttpRequest) -> Option<HttpResponse>);

impl HttpConnector for Meddler {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        self.1(&request).map_or_else(
            || self.0.call(request),
            |response| HttpConnectorFuture::ready(Ok(response)),
        )
    }
}

async fn meddled(seed: u64, answer: fn(&HttpRequest) -> Option<HttpResponse>) -> Report {
    let Incident { aws, end, .. } = Incident::run(seed).await;
    let connector = SharedHttpConnector::new(Meddler(aws.clone(), answer));
    let config = aws
        .config()
        .into_builder()
        .http_client(http_client_fn(move |_, _| connector.clone()))
        .build();
    Inspector::new(&config).diagnose(end - secs(3600), end).await
}

fn cbor(output: impl serde::Serialize) -> HttpResponse {
    let mut body = Vec::new();
    ciborium::into_writer(&output, &mut body).unwrap();
    let mut response = HttpResponse::new(200.try_into().unwrap(), body.into());
    response.headers_mut().insert("smithy-protocol", "rpc-v2-cbor");
    response
}

#[tokio::test(start_paused = true)]
async fn incomplete_data_is_unknown_and_never_healthy() {
    assert_eq!(meddled(13, |_| None).await.status, Status::Healthy);
    let partial = meddled(13, |request| {
        let result = serde_json::json!({ "MetricDataResults": [{ "Id": "m0", "StatusCode": "PartialData" }] });
        request.uri().ends_with("GetMetricData").then(|| cbor(result))
    });
    let aws = sim::Aws::new();
    let empty = Inspector::new(&aws.config()).diagnose(now(&aws) - DAY, now(&aws)).await;
    for report in [partial.await, empty] {
        assert!(
            report.status == Status::Unknown
                && !report.to_string().to_lowercase().contains("healthy")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn pages_are_followed_and_merged() {
    // The region's throttles come on a first page of ours, and the model's answer follows as the second.
    let report = meddled(13, |request| {
        let body = String::from_utf8_lossy(request.body().bytes()?);
        let point = cbor!({ "Id" => "m0", "StatusCode" => "PartialData", "Values" => [7.0],
            "Timestamps" => [ciborium::tag::Required::<f64, 1>(1_767_607_200.0)] });
        let page = cbor!({ "MetricDataResults" => [point.unwrap()], "NextToken" => "0" });
        (body.contains("ClaimedAccount") && !body.contains("NextToken"))
            .then(|| cbor(page.unwrap()))
    });
    let report = report.await;
    assert_eq!((report.episodes[0].throttles, report.episodes.len(), report.gaps.len()), (7, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_denied_permission_is_named_and_spares_the_rest() {
    let report = meddled(0, |request| {
        let denial = r#"{"__type":"AccessDeniedException"}"#;
        request
            .uri()
            .trim_end_matches('/')
            .ends_with("functions")
            .then(|| HttpResponse::new(403.try_into().unwrap(), denial.into()))
    });
    let report = report.await;
    assert_eq!(report.gaps, ["lambda:ListFunctions was denied"]);
    assert_eq!(report.suspects()[0].cause, Cause::LongerDuration);
}

#[tokio::test(start_paused = true)]
async fn a_name_stays_text_in_the_terminal_the_command_and_the_page() {
    let name = "<script>\u{1b}[2J $(boom)";
    let mut report = meddled(0, |_| None).await;
    report.episodes =
        vec![window(&[(name, EXAMPLE[1].1), ("steady", [430.0; 5])]).explain(2, &limits())];
    assert!(
        report.episodes[0].remedies[0]
            .command
            .contains("--function-name '<script>\u{FFFD}[2J $(boom)'")
    );
    assert!(!report.to_string().contains('\u{1b}'));
    let page = diagnose::html(name, &[report]);
    assert!(
        page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("http://")
    );
}

#[tokio::test(start_paused = true)]
async fn a_function_that_is_always_throttled_a_little_does_not_hide_an_incident() {
    let aws = sim::Aws::new();
    aws.account_limit(200).function("spiky").handler(|_| Execution::returns("").after(secs(20)));
    aws.function("tight").reserve(1);
    let lambda = aws_sdk_lambda::Client::from_conf(
        aws_sdk_lambda::config::Builder::from(&aws.config())
            .retry_config(aws_config::retry::RetryConfig::disabled())
            .build(),
    );
    for round in 0..40 {
        let names = ["tight"; 2]
            .into_iter()
            .chain(std::iter::repeat_n("spiky", if round == 25 { 600 } else { 5 }));
        futures_util::future::join_all(
            names.map(|name| lambda.invoke().function_name(name).send()),
        )
        .await;
        tokio::time::sleep(secs(160)).await;
    }
    let report = Inspector::new(&aws.config()).diagnose(now(&aws) - DAY, now(&aws)).await;
    assert_eq!(blamed(&report.episodes[0]), [("spiky", Wall::AccountQuota)]);
    assert_eq!(blamed(&report.episodes[1]), [("tight", Wall::ReservedConcurrency)]);
}

#[test]
fn no_remedy_starves_a_function_on_a_guess() {
    let commands = |episode: Episode| {
        episode.remedies.iter().map(|remedy| remedy.command.clone() + "\n").collect::<String>()
    };
    // Traffic that compounds may be real.
    let mut growing = window(&[("api", [100.0, 160.0, 260.0, 420.0, 1000.0])]);
    let usage = growing.functions.get_mut("api").unwrap();
    usage.invocations = vec![100.0, 260.0, 500.0, 900.0, 1500.0];
    let episode = growing.explain(4, &limits());
    assert!(
        episode.suspects[0].cause == Cause::RecursiveLoop
            && !commands(episode).contains("executions 0")
    );

    // A reservation that is idle now may be used at night.
    for (peak, is_cut) in [(800.0, false), (8.0, true)] {
        let mut window = window(&[("day", [200.0; 5])]);
        let mut limits = limits();
        window.region.claimed = vec![1000.0; 5];
        limits.reserved = [("night".into(), Some(800))].into();
        limits.peaks = [("night".into(), peak)].into();
        let episode = window.explain(2, &limits);
        assert_eq!(episode.suspects[0].cause, Cause::IdleReservation);
        assert_eq!(
            commands(episode).contains("night --reserved-concurrent-executions 10 "),
            is_cut
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_span_that_cuts_into_an_episode_gives_the_same_verdict() {
    let Incident { aws, end, .. } = Incident::run(5).await;
    let inspector = Inspector::new(&aws.config());
    let whole = inspector.diagnose(end - DAY, end).await;
    let cut = inspector.diagnose(end - secs(300), end).await;
    let verdict = |report: &Report| (report.episodes[0].at, report.suspects()[0].cause);
    assert_eq!((verdict(&cut), verdict(&cut).1), (verdict(&whole), Cause::LongerDuration));
}
