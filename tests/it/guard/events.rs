//! Errors, events, logs and statistics.

use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::join_all;
use sideline::{ErrorKind, Event, Guard, Throttle, Verdict};
use tokio::time::sleep;
use tracing::Level;

use crate::support::{Logs, call, guard, ms, secs};

#[tokio::test(start_paused = true)]
async fn an_error_names_the_target_the_limit_the_attempts_and_when_to_return() {
    let guard = Guard::builder("bill\ning").concurrency(2..=2).deadline(secs(3)).build().unwrap();
    let results = join_all((0..9).map(|_| call(&guard, secs(2), Ok(())))).await;
    assert_eq!(
        results[2].as_ref().unwrap_err().to_string(),
        "bill\\ning: the call cannot finish before its deadline \
         (limit of 2 in flight, 0 attempts, did not run, retry after 7.0s)"
    );
}

#[tokio::test(start_paused = true)]
async fn thousands_of_refusals_log_only_the_changes_of_state() {
    let (logs, _capturing) = Logs::capture();
    let guard = guard().concurrency(1..=1).max_waiting(0).max_attempts(1).build().unwrap();
    join_all((0..1000).map(|_| call(&guard, ms(1), Ok(())))).await;
    for _ in 0..1000 {
        call(&guard, ms(0), Err(Verdict::not_run())).await.unwrap_err();
        sleep(ms(10)).await;
    }
    sleep(secs(4)).await;
    call(&guard, ms(0), Ok(())).await.unwrap();
    let lines = logs.at_least(Level::INFO);
    let starts =
        ["WARN calls are being shed", "WARN circuit breaker opened", "INFO circuit breaker closed"];
    assert_eq!(lines.len(), starts.len(), "{lines:?}");
    for (line, start) in lines.iter().zip(starts) {
        assert!(line.starts_with(start) && line.contains(r#"guard="target""#), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_hook_hears_each_event_and_may_use_the_guard() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let itself = Arc::new(OnceLock::<Guard>::new());
    let record = heard.clone();
    let guard_again = itself.clone();
    let builder = guard().on_event(move |name, event| {
        assert_eq!((name, guard_again.get().unwrap().stats().in_flight), ("target", 0));
        record.lock().unwrap().push(event);
    });
    let guard = itself.get_or_init(|| builder.build().unwrap());
    let mut verdicts = [Verdict::throttled(Throttle::Concurrency), Verdict::failed()].into_iter();
    guard
        .call(|| std::future::ready(Err::<(), _>(verdicts.next().unwrap())))
        .classify(|v| *v)
        .await
        .unwrap_err();
    assert!(matches!(
        heard.lock().unwrap()[..],
        [
            Event::ThrottlingBegan(Throttle::Concurrency),
            Event::Retrying(_),
            Event::GaveUp(ErrorKind::Failed)
        ]
    ));
    let stats = guard.stats();
    assert_eq!(
        (stats.throttles, stats.failures, stats.successes, stats.concurrency),
        (1, 1, 0, 16)
    );
}
