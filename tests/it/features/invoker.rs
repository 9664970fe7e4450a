//! `Invoker`: every error's verdict, payloads, headers and streams.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_sdk_lambda::Client;
use futures_util::{StreamExt, stream};
use sideline::sim::{Execution, Fault};
use sideline::{AwsError, ErrorKind, Event, Guards, Invoker, Request, Settings, Throttle, attach};
use tokio::time::{Instant, sleep};

use crate::support::{MIB, Script, everything_printed, json_of, ms, orders, runs_for, secs};

#[tokio::test(start_paused = true)]
async fn every_invoke_error_has_its_verdict() {
    let permanent = (ErrorKind::Permanent, 1, false);
    let not_run = (ErrorKind::Fault, 3, false);
    let may_have_run = (ErrorKind::Fault, 1, true);
    let table = [
        (
            400,
            permanent,
            "InvalidParameterValue InvalidRequestContent ModeNotSupported NoPublishedVersion",
        ),
        (400, permanent, "RecursiveInvocation SnapStart"),
        (402, permanent, "ServiceQuotaExceeded"),
        (403, permanent, "EFSMountFailure S3FilesMountFailure AccessDenied"),
        (404, permanent, "ResourceNotFound"),
        (408, not_run, "EFSMountConnectivity EFSMountTimeout SnapStartTimeout"),
        (408, not_run, "S3FilesMountConnectivity S3FilesMountTimeout"),
        (409, not_run, "ResourceConflict SnapStartNotReady CodeArtifactUserPending"),
        (409, permanent, "CodeArtifactUserDeleted CodeArtifactUserFailed RuntimeAliasDeleted"),
        (
            409,
            permanent,
            "RuntimeVersionDeleted SnapStartRegenerationFailure DurableExecutionAlreadyStarted",
        ),
        (410, may_have_run, "EFSIO"),
        (413, permanent, "RequestTooLarge SerializedRequestEntityTooLarge RequestEntityTooLarge"),
        (415, permanent, "UnsupportedMediaType"),
        (500, may_have_run, "Service"),
        (502, not_run, "EC2Throttled EC2Unexpected ENILimitReached ENINotReady"),
        (502, not_run, "SubnetIPAddressLimitReached ResourceNotReady"),
        (
            502,
            permanent,
            "EC2AccessDenied InvalidRuntime InvalidZipFile InvalidSubnetID InvalidSecurityGroupID",
        ),
        (502, permanent, "KMSAccessDenied KMSDisabled KMSInvalidState KMSNotFound"),
        (502, may_have_run, "Unheard"),
        (503, may_have_run, "Unheard"),
        (504, may_have_run, "Unheard"),
    ];
    for (status, expected, names) in table {
        for code in names.split(' ').map(|name| format!("{name}Exception")) {
            let script = Script::default();
            let header = format!("{code}:http://internal.example/");
            (0..9).for_each(|_| _ = script.then(status, &[("x-amzn-errortype", &header)], "{}"));
            let error =
                Invoker::new(&Client::new(&script.config()), "f").invoke("{}").await.unwrap_err();
            assert_eq!((error.kind(), error.attempts(), error.may_have_run()), expected, "{code}");
            assert_eq!(script.count(), expected.1 as usize, "{code}");
            assert!(
                matches!(error.last(), Some(AwsError::Service { code: Some(c), .. }) if *c == code)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttles_reason_says_which_limit_to_lower() {
    for (reason, by_rate) in [
        ("ConcurrentInvocationLimitExceeded", false),
        ("ReservedFunctionConcurrentInvocationLimitExceeded", false),
        ("ConcurrentSnapshotCreateLimitExceeded", false),
        ("ConcurrentJobLimitExceeded", false),
        ("SomethingNew", false),
        ("FunctionInvocationRateLimitExceeded", true),
        ("ReservedFunctionInvocationRateLimitExceeded", true),
        ("CallerRateLimitExceeded", true),
    ] {
        let script = Script::default();
        let began = Arc::new(Mutex::new(Vec::new()));
        let record = began.clone();
        let settings = Settings::builder().on_event(move |_, event| {
            if let Event::ThrottlingBegan(by) = event {
                record.lock().unwrap().push(by == Throttle::Rate);
            }
        });
        let client = Client::new(&script.config());
        let invoker =
            Invoker::new(&attach!(aws_sdk_lambda, client, settings.build().unwrap()), "f");
        for invoker in [invoker.clone(), invoker.asynchronous()] {
            let code = [("x-amzn-errortype", "TooManyRequestsException")];
            script.then(429, &code, format!(r#"{{"Reason":"{reason}","Type":"User"}}"#));
            invoker.invoke("{}").await.unwrap();
        }
        // An asynchronous invoke says nothing about concurrency, whatever the reason.
        assert_eq!(*began.lock().unwrap(), [by_rate, true], "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_functions_error_is_an_error_that_carries_it_and_is_retried_only_on_request() {
    let (_aws, function, client) = orders();
    function.handler(|_| Execution::fails("E", "x"));
    let asked =
        attach!(aws_sdk_lambda, client, Settings::builder().retry_failed(true).build().unwrap());
    for (client, attempts) in [(client, 1), (asked, 3)] {
        let error = Invoker::new(&client, "orders").invoke("{}").await.unwrap_err();
        assert_eq!(
            (error.kind(), error.attempts(), error.may_have_run()),
            (ErrorKind::Failed, attempts, true)
        );
        let Some(AwsError::Function(own)) = error.last() else { panic!("{error:?}") };
        assert_eq!((own.error_type(), own.error_message()), (Some("E"), Some("x")));
    }
    assert_eq!(function.stats().executions, 4);
}

#[tokio::test(start_paused = true)]
async fn a_function_error_that_is_not_json_keeps_its_bytes() {
    let script = Script::default();
    script.then(200, &[("x-amz-function-error", "Unhandled")], &b"\xff crashed"[..]);
    let error = Invoker::new(&Client::new(&script.config()), "f").invoke("{}").await.unwrap_err();
    assert!(
        matches!(error.last(), Some(AwsError::Function(own)) if own.payload() == b"\xff crashed")
    );
}

#[tokio::test(start_paused = true)]
async fn no_payload_reaches_an_error_or_a_debug_print() {
    let (_aws, function, client) = orders();
    let invoker = Invoker::new(&client, "orders");
    let request = Request::new(r#""SECRET""#);
    let reply = invoker.invoke(request.clone()).await.unwrap();
    function.handler(|payload| Execution::fails("E", str::from_utf8(payload).unwrap()));
    let printed = [
        format!("{request:?} {reply:?}"),
        everything_printed(&reply.json::<u32>().unwrap_err()),
        everything_printed(&invoker.invoke(request).await.unwrap_err()),
        everything_printed(&invoker.invoke("SECRET is not JSON").await.unwrap_err()),
    ];
    assert!(!printed.concat().contains("SECRET"), "{printed:#?}");
    assert!(printed[3].contains("InvalidRequestContentException"));
}

#[tokio::test(start_paused = true)]
async fn the_qualifier_type_tenant_and_trace_are_sent_on_every_attempt() {
    let script = Script::default();
    script.then_error(429, "TooManyRequestsException").then(
        202,
        &[("x-amzn-requestid", "r-1")],
        "",
    );
    let invoker =
        Invoker::new(&Client::new(&script.config()), "f").qualifier("live").asynchronous();
    let reply = invoker.invoke(Request::new("{}").tenant("acme").trace("Root=1-2")).await.unwrap();
    assert_eq!((reply.payload(), reply.request_id()), (&b""[..], Some("r-1")));
    assert_eq!(
        script.requests(|request| request.uri().ends_with("/f/invocations?Qualifier=live")),
        [true; 2]
    );
    assert_eq!(script.headers("x-amz-invocation-type"), ["Event"; 2]);
    assert_eq!(script.headers("x-amz-tenant-id"), ["acme"; 2]);
    assert_eq!(script.headers("x-amzn-trace-id"), ["Root=1-2"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_built_is_an_error_and_is_not_sent() {
    let script = Script::default();
    let client = Client::new(&script.config());
    for (function, request) in [
        ("", Request::new("{}")),
        ("f", Request::new("{}").tenant("a\r\nx-injected: 1")),
        ("f", Request::new("{}").trace("a\r\nx-injected: 1")),
    ] {
        let error = Invoker::new(&client, function).invoke(request).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Permanent, 0));
        assert!(matches!(error.last(), Some(AwsError::Client(_))), "{error:?}");
    }
    assert_eq!(script.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_payload_at_the_limit_is_sent_and_one_above_it_is_not() {
    let (_aws, function, client) = orders();
    let invoker = Invoker::new(&client, "orders");
    for (invoker, most) in [(invoker.clone(), 6 * MIB), (invoker.asynchronous(), MIB)] {
        invoker.invoke(json_of(most)).await.unwrap();
        let error = invoker.invoke(json_of(most + 1)).await.unwrap_err();
        assert!(matches!(error.last(), Some(AwsError::TooLarge { limit, .. }) if *limit == most));
    }
    assert_eq!(function.stats().requests, 2);
}

#[tokio::test(start_paused = true)]
async fn an_invoker_on_an_attached_client_shares_its_guard() {
    let (_aws, _, client) = orders();
    let guards = Guards::new(Settings::builder().concurrency(1..=1).build().unwrap());
    let reply = Invoker::new(&attach!(aws_sdk_lambda, client, &guards), "orders")
        .invoke("1")
        .await
        .unwrap();
    assert_eq!((reply.json().ok(), reply.executed_version()), (Some(1), Some("$LATEST")));
    assert_eq!(guards.get("orders").unwrap().stats().successes, 1);
}

#[tokio::test(start_paused = true)]
async fn invoke_all_keeps_the_function_full_and_takes_little_more_than_that_from_an_endless_stream()
{
    let (_aws, function, client) = orders();
    function.reserve(50);
    let taken = Cell::new(0);
    let begun = Instant::now();
    let requests = stream::repeat_with(|| taken.replace(taken.get() + 1).to_string());
    let mut results = Invoker::new(&client, "orders").invoke_all(requests);
    for yielded in 0..3000 {
        let finished = results.next().await.unwrap();
        assert_eq!(finished.result.unwrap().json::<usize>().unwrap(), finished.index);
        assert!(taken.get() - yielded <= 100, "{} are held", taken.get() - yielded);
    }
    assert!(begun.elapsed() < ms(3000 / 50 * 105).mul_f64(1.05), "{:?}", begun.elapsed());
}

#[tokio::test(start_paused = true)]
async fn invoke_all_ends_with_its_stream_however_slow_or_short() {
    let (_aws, _, client) = orders();
    for length in [0, 1, 40] {
        let slow = stream::iter(0..length).then(|_| async { sleep(secs(1)).await }).map(|()| "{}");
        assert_eq!(Invoker::new(&client, "orders").invoke_all(slow).count().await, length);
    }
}

#[tokio::test(start_paused = true)]
async fn invoke_all_holds_back_through_a_short_outage_and_fails_fast_after_a_long_one() {
    for (outage, least_done, longest) in [(secs(10), 900, secs(20)), (secs(3600), 0, secs(70))] {
        let (_aws, function, client) = orders();
        function.reserve(50).faults().share(1.0, Fault::Error(500, "ServiceException"));
        tokio::spawn(async move {
            sleep(outage).await;
            function.faults().clear();
        });
        let begun = Instant::now();
        let requests = stream::iter(0..1000).map(|n| n.to_string());
        let results = Invoker::new(&client, "orders").invoke_all(requests);
        let results: HashMap<_, _> =
            results.map(|finished| (finished.index, finished)).collect().await;
        assert!((0..1000).all(|n| results[&n].request.payload() == n.to_string().as_bytes()));
        let done = results.values().filter(|finished| finished.result.is_ok()).count();
        assert!(done >= least_done && begun.elapsed() < longest, "{done} in {:?}", begun.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn invoke_all_ramps_up_while_its_first_calls_are_still_running() {
    let (_aws, function, client) = orders();
    function.handler(crate::support::runs_for(secs(30)));
    let begun = Instant::now();
    Invoker::new(&client, "orders").invoke_all(stream::repeat("{}").take(500)).count().await;
    assert!(begun.elapsed() < secs(31), "{:?}", begun.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_of_invoke_all_holds_no_slot_and_fails_no_call() {
    let (_aws, _, client) = orders();
    let settings = Settings::builder().concurrency(4..=4).deadline(secs(5)).build().unwrap();
    let invoker = Invoker::new(&attach!(aws_sdk_lambda, client, settings), "orders");
    let mut results = invoker.invoke_all(stream::repeat("{}").take(100));
    while let Some(finished) = results.next().await {
        finished.result.unwrap();
        invoker.invoke("{}").await.unwrap();
        sleep(secs(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_the_breaker_refuses_keeps_what_the_connection_said() {
    let (_aws, function, client) = orders();
    function.faults().share(1.0, Fault::Refused);
    let settings = Settings::builder().breaker_faults(5).build().unwrap();
    let invoker = Invoker::new(&attach!(aws_sdk_lambda, client, settings), "orders");
    let results = futures_util::future::join_all((0..16).map(|_| invoker.invoke("{}"))).await;
    for error in results.into_iter().map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::BreakerOpen);
        assert!(everything_printed(&error).contains("connection refused"), "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_that_never_load_hold_an_invoke_no_longer_than_the_plain_sdks() {
    use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};

    #[derive(Debug)]
    struct Hung;

    impl ProvideCredentials for Hung {
        fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
        where
            Self: 'a,
        {
            future::ProvideCredentials::new(std::future::pending())
        }
    }

    let config = Script::default().config().into_builder();
    let config = config.credentials_provider(SharedCredentialsProvider::new(Hung)).build();
    let begun = Instant::now();
    aws_sdk_lambda::Client::new(&config).invoke().function_name("f").send().await.unwrap_err();
    let plain = begun.elapsed();

    let begun = Instant::now();
    let invoker = Invoker::new(&aws_sdk_lambda::Client::new(&config), "f");
    assert!(!invoker.invoke("{}").await.unwrap_err().may_have_run());
    assert!(begun.elapsed() <= plain, "{:?} against {plain:?}", begun.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_invoke_has_built_no_request() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use aws_sdk_lambda::config::interceptors::BeforeSerializationInterceptorContextRef;
    use aws_sdk_lambda::config::{ConfigBag, Intercept};

    #[derive(Debug)]
    struct Count(&'static AtomicU32);

    impl Intercept for Count {
        fn name(&self) -> &'static str {
            "count"
        }

        fn read_before_execution(
            &self,
            _: &BeforeSerializationInterceptorContextRef<'_>,
            _: &mut ConfigBag,
        ) -> Result<(), aws_sdk_lambda::error::BoxError> {
            self.0.fetch_add(1, Relaxed);
            Ok(())
        }
    }

    static BUILT: AtomicU32 = AtomicU32::new(0);
    let (_aws, function, lambda) = orders();
    function.handler(runs_for(secs(10)));
    let config = lambda.config().to_builder().interceptor(Count(&BUILT)).build();
    let invoker = Invoker::new(&aws_sdk_lambda::Client::from_conf(config), "orders");
    invoker.guard().unwrap().set_concurrency(2..=2).unwrap();
    let invokes = futures_util::future::join_all((0..50).map(|_| invoker.invoke("{}")));
    tokio::time::timeout(secs(5), invokes).await.unwrap_err();
    assert_eq!(BUILT.load(Relaxed), 2);
}
