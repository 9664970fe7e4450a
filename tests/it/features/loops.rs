//! The loop guard.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lambda_runtime::{Context, LambdaEvent};
use serde_json::json;
use sideline::handler::{Record, SqsMessage, caused_by_self};
use sideline::{Invoker, Limit, Rule, SideLine, SqsSink, sim};
use tower::ServiceExt;

use crate::features::batch::{answer, batch};
use crate::features::scope::{context, in_handler};
use crate::support::{Script, World, secs};

#[tokio::test(start_paused = true)]
async fn a_function_that_invokes_itself_is_stopped_at_the_limit() {
    for asynchronous in [false, true] {
        let script = Script::default();
        let invoker = Invoker::new(&aws_sdk_lambda::Client::new(&script.config()), "self");
        let invoker = if asynchronous { invoker.asynchronous() } else { invoker };
        let mut next = context(secs(60));
        let error = loop {
            if let Err(error) = in_handler(next.clone(), invoker.invoke("{}")).await {
                break error;
            }
            assert!(script.count() < 99);
            // What Lambda would hand to the next invocation.
            next.xray_trace_id = script.headers("x-amzn-trace-id").pop();
            let client_context =
                BASE64_STANDARD.decode(script.headers("x-amz-client-context").pop().unwrap());
            next.client_context = serde_json::from_slice(&client_context.unwrap()).ok();
        };
        assert_eq!((script.count(), error.limit()), (16, Some(Limit::Hops(16))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_side_line_that_feeds_its_own_source_is_stopped_at_the_limit() {
    let world = World::new();
    let dead = world.aws.queue("dead");
    world.sqs.send_message().queue_url(world.queue.url()).message_body("1").send().await.unwrap();
    let side_line = SideLine::new(SqsSink::new(&world.sqs, world.queue.url()))
        .divert_if(Rule::when("all", |_| true));
    let handler =
        batch().side_line(side_line).build().unwrap().handler(async |_: Record<SqsMessage>| Ok(()));
    let mapping = sim::Mapping::new(1).report_item_failures().give_up_after(1, &dead);
    mapping
        .drain_queue(&world.queue, async |event| answer(&handler, event, secs(9)).await.ok())
        .await;
    assert_eq!(sideline::Envelope::decode(&dead.messages()[0]).unwrap().hops(), 16);
}

pub fn function(account: &str, name: &str) -> Context {
    let mut context = Context::default();
    context.invoked_function_arn =
        format!("arn:aws:lambda:us-east-1:{account}:function:{name}:live");
    context
}

#[test]
fn a_function_knows_the_events_that_it_caused() {
    let own = function("123456789012", "resize");
    let put = |by: &str| json!({ "userIdentity": { "principalId": by } });
    let mine = put("AWS:AROAEXAMPLE:resize");
    assert!(caused_by_self(&json!({ "Records": [mine] }), &own) && caused_by_self(&mine, &own));
    for other in ["AWS:AROAEXAMPLE:resize-2", "AWS:AIDAEXAMPLE", "resize"] {
        assert!(!caused_by_self(&json!({ "Records": [mine, put(other)] }), &own));
    }
    let trail = |account| json!({ "detail": { "userIdentity": { "principalId": "AROAEXAMPLE:resize", "accountId": account } } });
    assert!(
        caused_by_self(&trail("123456789012"), &own)
            && !caused_by_self(&trail("999999999999"), &own)
    );
    assert!(!caused_by_self(&json!({ "Records": [] }), &own) && !caused_by_self(&7, &own));
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_lower_the_limit() {
    let invoker = World::new().invoker();
    let invoke = lambda_runtime::service_fn(async |_: LambdaEvent<()>| invoker.invoke("{}").await);
    let handler = sideline::handler::scoped(invoke).max_hops(0);
    let error = handler.oneshot(LambdaEvent::new((), context(secs(9)))).await.unwrap_err();
    assert_eq!(error.limit(), Some(Limit::Hops(0)));
}
