//! Invariants under any mix of results, drops, panics and timeouts.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sideline::{Event, Guard, Rate, Throttle, Verdict, sim};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{attempt, call, guard, ms, secs};

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Clone, Copy, Debug)]
enum End {
    Result(Result<(), Verdict>),
    Panic,
    PanicInClassifier,
}

#[derive(Clone, Debug)]
struct Plan {
    arrival: u64,
    /// The duration and end of each attempt, in a cycle.
    attempts: Vec<(u64, End)>,
    dropped_after: Option<u64>,
    deadline: Option<u64>,
    repeatable: bool,
}

fn plan() -> impl Strategy<Value = Plan> {
    let throttles = [Throttle::Concurrency, Throttle::Rate, Throttle::Key].map(Verdict::throttled);
    let errors =
        [Verdict::not_run(), Verdict::may_have_run(), Verdict::failed(), Verdict::permanent()];
    let mut ends = vec![End::Panic, End::PanicInClassifier];
    ends.extend([End::Result(Ok(())); 5]);
    ends.extend(throttles.into_iter().chain(errors).map(|verdict| End::Result(Err(verdict))));
    let attempts = prop::collection::vec((0..300u64, prop::sample::select(ends)), 1..4);
    let time = || prop::option::of(0..900u64);
    (0..500u64, attempts, time(), time(), any::<bool>()).prop_map(
        |(arrival, attempts, dropped_after, deadline, repeatable)| Plan {
            arrival,
            attempts,
            dropped_after,
            deadline,
            repeatable,
        },
    )
}

/// Counts an attempt for as long as it exists.
struct Running(Arc<AtomicU32>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Follows the plan, and returns the promises that were broken.
async fn follow(plan: Plan, guard: Guard, running: Arc<AtomicU32>, most: u32) -> Vec<&'static str> {
    sleep(ms(plan.arrival)).await;
    let begun = Instant::now();
    let mut broken = Vec::new();
    let mut may_have_run = false;
    let mut attempts = plan.attempts.iter().copied().cycle();
    let operation = || {
        let (time, end) = attempts.next().unwrap();
        let counted = Running(running.clone());
        broken.extend((running.fetch_add(1, Relaxed) >= most).then_some("over the limit"));
        broken.extend((may_have_run && !plan.repeatable).then_some("ran twice"));
        may_have_run = matches!(end, End::Result(Err(v)) if v == Verdict::may_have_run());
        async move {
            let _counted = counted;
            attempt(ms(time), Ok(())).await.unwrap();
            match end {
                End::Result(result) => result.map_err(Some),
                End::Panic => resume_unwind(Box::new(())),
                End::PanicInClassifier => Err(None),
            }
        }
    };
    let classify =
        |verdict: &Option<Verdict>| verdict.unwrap_or_else(|| resume_unwind(Box::new(())));
    let mut call = guard.call(operation).classify(classify).repeatable(plan.repeatable);
    if let Some(deadline) = plan.deadline {
        call = call.deadline(begun + ms(deadline));
    }
    let ended = timeout(plan.dropped_after.map_or(secs(3600), ms), call).await.is_ok();
    broken.extend((!ended && plan.dropped_after.is_none()).then_some("never ended"));
    broken.extend(
        plan.deadline.filter(|time| begun.elapsed() > ms(*time)).map(|_| "outlived its deadline"),
    );
    broken
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn slots_balance_and_no_call_overruns(
        plans in prop::collection::vec(plan(), 1..40),
        most in 1..6u32,
        fixed: bool,
        max_waiting in 0..40usize,
        attempt_timeout in 50..600u64,
        rate in prop::option::of(1..50u32),
        hook_panics: bool,
    ) {
        let mut builder = guard()
            .concurrency(if fixed { most } else { 1 }..=most)
            .max_waiting(max_waiting)
            .attempt_timeout(ms(attempt_timeout))
            .on_event(move |_, event| {
                let at_a_change = matches!(event, Event::ConcurrencyChanged(2) | Event::BreakerOpened(_));
                if hook_panics && at_a_change {
                    resume_unwind(Box::new(()));
                }
            });
        if let Some(rate) = rate {
            builder = builder.rate(Rate::per_second(rate));
        }
        sim::run(async {
            let guard = builder.build().unwrap();
            let running = Arc::new(AtomicU32::new(0));
            let follow = |plan| tokio::spawn(follow(plan, guard.clone(), running.clone(), most));
            let broken: Vec<_> = join_all(plans.into_iter().map(follow)).await.into_iter().flatten().flatten().collect();
            prop_assert_eq!(broken, [""; 0]);
            prop_assert_eq!((guard.stats().in_flight, guard.stats().waiting), (0, 0));
            sleep(secs(60)).await;
            prop_assert!(call(&guard, ms(1), Ok(())).await.is_ok());
            Ok(())
        })?;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn slots_balance_across_threads() {
    let guard = guard().concurrency(3..=3).build().unwrap();
    let running = Arc::new(AtomicU32::new(0));
    let tasks = (0..5000).map(|n| {
        let running = running.clone();
        let task = tokio::spawn(guard.call(move || {
            let counted = Running(running.clone());
            assert!(running.fetch_add(1, Relaxed) < 3);
            async move {
                tokio::task::yield_now().await;
                drop(counted);
                Ok::<_, ()>(())
            }
        }));
        if n % 3 == 0 {
            task.abort();
        }
        task
    });
    for result in join_all(tasks).await {
        assert!(result.map_or_else(|error| error.is_cancelled(), |call| call.is_ok()));
    }
    assert_eq!((guard.stats().in_flight, guard.stats().waiting), (0, 0));
}
