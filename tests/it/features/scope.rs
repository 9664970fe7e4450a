//! The invocation's deadline and trace header, inside a handler.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use lambda_runtime::{Context, LambdaEvent, service_fn};
use sideline::handler::scoped;
use sideline::{ErrorKind, Invoker, Request, Scope, Throttle, Verdict};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::support::{Script, World, call, diverting, fate, guard, ms, runs_for, secs};

pub fn context(time: Duration) -> Context {
    let mut context = Context::default();
    context.deadline = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + time).as_millis() as u64;
    context.xray_trace_id = Some("Root=invocation".into());
    context
}

pub async fn in_handler<T>(context: Context, body: impl Future<Output = T>) -> T {
    let mut body = Some(body);
    let handler = service_fn(move |_| {
        let body = body.take().unwrap();
        async { Ok::<_, ()>(body.await) }
    });
    scoped(handler).oneshot(LambdaEvent::new((), context)).await.unwrap()
}

async fn minutes_left() -> Option<u64> {
    Scope::current().time_left().map(|left| (left.as_secs() + 30) / 60)
}

#[tokio::test(start_paused = true)]
async fn calls_end_a_margin_before_the_invocation_does() {
    let guard = guard().build().unwrap();
    let begun = Instant::now();
    let error = in_handler(context(secs(60)), call(&guard, secs(999), Ok(()))).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Deadline && (secs(50)..=secs(59)).contains(&begun.elapsed())
    );

    let handler = service_fn(async |_| Ok::<_, ()>(minutes_left().await));
    let event = LambdaEvent::new((), context(secs(600)));
    assert_eq!(scoped(handler).margin(secs(120)).oneshot(event).await, Ok(Some(8)));
    assert_eq!(in_handler(Context::default(), minutes_left()).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_backoff_that_would_pass_the_deadline_is_not_begun() {
    let guard = guard().patience(secs(999)).build().unwrap();
    let begun = Instant::now();
    let verdict = Verdict::not_run().retry_after(secs(120));
    let error = in_handler(context(secs(60)), call(&guard, ms(0), Err(verdict))).await.unwrap_err();
    assert_eq!((error.kind(), begun.elapsed()), (ErrorKind::Deadline, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_target_gets_seven_seconds_and_then_no_wait_until_that_is_old_news() {
    let guard = guard().build().unwrap();
    let throttled = async || {
        let begun = Instant::now();
        let call = call(&guard, ms(5), Err(Verdict::throttled(Throttle::Rate)));
        assert_eq!(
            in_handler(context(secs(900)), call).await.unwrap_err().kind(),
            ErrorKind::Stalled
        );
        begun.elapsed()
    };
    for _ in 0..2 {
        assert!((secs(7)..ms(7100)).contains(&throttled().await));
        assert!(throttled().await <= ms(5));
        sleep(secs(60)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_scope_crosses_a_spawn_only_if_it_is_carried() {
    let spawned = in_handler(context(secs(600)), async {
        [tokio::spawn(minutes_left()), tokio::spawn(Scope::current().enter(minutes_left()))]
    });
    assert_eq!(futures_util::future::try_join_all(spawned.await).await.unwrap(), [None, Some(10)]);
}

#[tokio::test(start_paused = true)]
async fn the_trace_header_reaches_every_request_and_envelope_that_has_none() {
    let script = Script::default();
    let world = World::new();
    let invoker = Invoker::new(&aws_sdk_lambda::Client::new(&script.config()), "f");
    let dynamodb =
        sideline::attach!(aws_sdk_dynamodb, aws_sdk_dynamodb::Client::new(&script.config()));
    let sink = sideline::SqsSink::new(&aws_sdk_sqs::Client::new(&script.config()), "q");
    in_handler(context(secs(60)), async {
        dynamodb.get_item().table_name("t").send().await.unwrap();
        invoker.invoke_all(stream::iter(["{}"])).count().await;
        invoker.invoke(Request::new("{}").trace("Root=own")).await.unwrap();
        diverting(sideline::Router::builder(invoker.clone(), sink)).send("{}").await.unwrap_err();
        diverting(world.router()).send("{}").await.unwrap();
    })
    .await;
    assert_eq!(
        script.headers("x-amzn-trace-id")[..4],
        ["Root=invocation", "Root=invocation", "Root=own", "Root=invocation"]
    );
    assert_eq!(world.envelopes()[0].trace(), Some("Root=invocation"));
}

#[tokio::test(start_paused = true)]
async fn a_router_keeps_time_for_its_side_line_out_of_the_scope() {
    let world = World::new();
    world.function.handler(runs_for(secs(999)));
    let router = world.router().build().unwrap();
    let sent =
        in_handler(context(secs(60)), router.send(Request::new("{}").repeatable(true))).await;
    assert_eq!(fate(&sent), "deadline");
}
