//! Rules, fixed and learned.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use futures_util::future::join_all;
use sideline::sim::Execution;
use sideline::{Request, Router, Rule};
use tokio::time::sleep;

use crate::support::{World, fate, json_of, ms, runs_for, secs, start};

async fn send(router: &Router, key: &str, payload: impl Into<bytes::Bytes>) -> String {
    fate(&router.send(Request::new(payload).tenant(key)).await).to_owned()
}

fn keyed(world: &World, rule: Rule) -> Router {
    world
        .router()
        .key_by(|request| request.tenant_id().map(Into::into))
        .divert_if(rule)
        .build()
        .unwrap()
}

/// Healthy calls from many keys, one after another.
async fn background(router: &Router, calls: usize) {
    for n in 0..calls {
        assert_eq!(send(router, &format!("key-{}", n % 20), "0").await, "invoked");
    }
}

#[tokio::test(start_paused = true)]
async fn each_rule_names_its_reason() {
    let aged = |seconds| Request::new("1").created_at(SystemTime::now() - secs(seconds));
    let odd = || Rule::when("odd", |request| request.payload().ends_with(b"1"));
    for (rule, request, expected) in [
        (Rule::larger_than(2), "12".into(), "invoked"),
        (Rule::larger_than(2), "123".into(), "too_large"),
        (Rule::invalid_json(), "[1]".into(), "invoked"),
        (Rule::invalid_json(), "[1] x".into(), "invalid_json"),
        (Rule::invalid_json(), b"\"\xff\"".to_vec().into(), "invalid_json"),
        (Rule::not_a::<Vec<u8>>(), "[1]".into(), "invoked"),
        (Rule::not_a::<Vec<u8>>(), "[256]".into(), "unexpected_type"),
        (Rule::older_than(secs(3600)), aged(60), "invoked"),
        (Rule::older_than(secs(3600)), aged(3601), "too_old"),
        (Rule::older_than(secs(0)), "1".into(), "invoked"),
        (odd().and(Rule::larger_than(1)), "1".into(), "invoked"),
        (odd().and(Rule::larger_than(1)), "11".into(), "odd"),
        (odd().or(Rule::larger_than(1)), "11".into(), "odd"),
        (odd().or(Rule::larger_than(1)), "12".into(), "too_large"),
        (odd().named("mine"), "1".into(), "mine"),
        (odd().named("mine"), "2".into(), "invoked"),
    ] {
        let world = World::new();
        let sent = world.router().divert_if(rule).build().unwrap().send(request).await;
        assert_eq!(fate(&sent), expected);
        assert!(world.envelopes().iter().all(|envelope| envelope.reason() == expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_is_kept_out_until_a_sample_succeeds() {
    let world = World::new();
    let fixed = Arc::new(AtomicBool::new(false));
    let is_fixed = fixed.clone();
    world.function.handler(move |payload| match payload == b"1" && !is_fixed.load(Relaxed) {
        true => Execution::fails("E", ""),
        false => Execution::returns(""),
    });
    let router = keyed(&world, Rule::failing_key());
    for expected in [["function_error"; 5], ["failing_key"; 5]].concat() {
        assert_eq!(send(&router, "bad", "1").await, expected);
        background(&router, 5).await;
    }
    assert_eq!(world.envelopes()[9].key(), Some("bad"));
    sleep(secs(5)).await;
    assert_eq!(
        [send(&router, "bad", "1").await, send(&router, "bad", "1").await],
        ["function_error", "failing_key"]
    );
    fixed.store(true, Relaxed);
    sleep(secs(10)).await;
    assert_eq!([send(&router, "bad", "1").await, send(&router, "bad", "1").await], ["invoked"; 2]);
}

#[tokio::test(start_paused = true)]
async fn when_the_whole_function_fails_or_slows_no_key_is_blamed() {
    for (execution, expected) in [
        (Execution::fails("E", ""), "function_error"),
        (Execution::returns("").after(secs(20)), "invoked"),
    ] {
        let world = World::new();
        let router = keyed(&world, Rule::anomalous());
        background(&router, 300).await;
        world.function.handler(move |_| execution.clone());
        for n in 0..100 {
            assert_eq!(send(&router, &format!("key-{}", n % 3), "0").await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_key_is_caught_while_its_calls_are_still_running() {
    let world = World::new();
    world.function.handler(|payload| {
        Execution::returns("").after(if payload == b"1" { secs(600) } else { ms(100) })
    });
    let router = keyed(&world, Rule::slow_key());
    background(&router, 300).await;
    for _ in 0..6 {
        let own = router.clone();
        start(async move { send(&own, "slow", "1").await }).await;
        background(&router, 12).await;
    }
    assert_eq!(send(&router, "slow", "1").await, "slow_key");
    sleep(secs(300)).await;
    assert_eq!(send(&router, "slow", "0").await, "slow_key", "no sample while it holds slots");
    sleep(secs(300)).await;
    assert_eq!(
        [send(&router, "slow", "0").await, send(&router, "slow", "0").await],
        ["invoked"; 2]
    );
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_does_not_make_a_key_slow() {
    let world = World::new();
    world.function.reserve(2);
    let router = keyed(&world, Rule::slow_key());
    background(&router, 300).await;
    let keys = (0..400)
        .map(|n| if n < 300 { format!("key-{}", n % 20) } else { "last".into() })
        .collect::<Vec<_>>();
    join_all(keys.iter().map(|key| send(&router, key, "0"))).await;
    assert_eq!(send(&router, "last", "0").await, "invoked");
}

#[tokio::test(start_paused = true)]
async fn a_big_key_is_left_alone_while_there_is_room_or_nobody_else() {
    for (limit, others, diverted) in [(1000, 10, false), (20, 0, false), (20, 10, true)] {
        let world = World::new();
        world.function.reserve(limit).handler(runs_for(secs(1)));
        let router = keyed(&world, Rule::noisy_key());
        background(&router, others).await;
        let mut sends = Vec::new();
        for _ in 0..400 {
            let router = router.clone();
            sends.push(tokio::spawn(async move { send(&router, "big", "0").await }));
            sleep(ms(1)).await;
        }
        let fates = futures_util::future::try_join_all(sends).await.unwrap();
        assert_eq!(fates.iter().any(|fate| fate == "noisy_key"), diverted, "{limit} {others}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_size_far_beyond_those_seen_is_diverted_until_its_key_has_shown_that_it_is_fine() {
    let world = World::new();
    let router = keyed(&world, Rule::unusual_size());
    assert_eq!(send(&router, "first", json_of(500_000)).await, "invoked", "nothing is known yet");
    background(&router, 1000).await;
    assert_eq!(send(&router, "big", json_of(10_000)).await, "invoked");
    for expected in ["unusual_size"; 2] {
        assert_eq!(send(&router, "big", json_of(200_000)).await, expected);
    }
    sleep(secs(60)).await;
    for expected in ["invoked"; 2] {
        assert_eq!(send(&router, "big", json_of(200_000)).await, expected);
    }
    for n in 0..100 {
        assert_eq!(send(&router, &n.to_string(), json_of(200_000)).await, "unusual_size");
        background(&router, 9).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_key_that_is_there_from_the_start_is_caught_before_it_fills_the_function() {
    let world = World::new();
    world.function.reserve(10).handler(|payload| {
        Execution::returns("").after(if payload == b"1" { secs(30) } else { ms(50) })
    });
    let router = keyed(&world, Rule::slow_key());
    for n in 0..1000 {
        let router = router.clone();
        let (key, payload) = if n % 10 == 0 { ("slow", "1") } else { ("fast", "0") };
        start(async move { send(&router, key, payload).await }).await;
        sleep(ms(50)).await;
    }
    assert!(world.envelopes().len() >= 90);
    assert_eq!(world.invoker().guard().unwrap().stats().waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn slow_is_judged_against_the_function_as_it_is_now() {
    let world = World::new();
    let router = keyed(&world, Rule::slow_key());
    background(&router, 300).await;
    world.function.handler(|payload| {
        Execution::returns("").after(if payload == b"1" { secs(15) } else { secs(2) })
    });
    background(&router, 200).await;
    for _ in 0..6 {
        send(&router, "slow", "1").await;
        background(&router, 5).await;
    }
    let sample = {
        let router = router.clone();
        start(async move { send(&router, "slow", "1").await }).await
    };
    assert_eq!(send(&router, "slow", "1").await, "slow_key");
    sample.await.unwrap();
}
