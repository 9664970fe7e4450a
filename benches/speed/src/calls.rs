//! A successful call through a guard, and through stacks that do the same jobs.

use std::future::{Ready, ready};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use failsafe::futures::CircuitBreaker;
use failsafe::{backoff, failure_policy};
use sideline::{ErrorKind, Guard};
use tokio::sync::Semaphore;
use tower::retry::Policy;
use tower::retry::budget::{Budget, TpsBudget};
use tower::{Service, ServiceBuilder, ServiceExt};

use crate::case::{Calls, Case, looped, nanoseconds};

const MINUTE: Duration = Duration::from_secs(60);

pub const CASES: &[Case] = &[
    Case { name: "no guard", set_up: || looped(async || assert!(work().await.is_ok())) },
    Case { name: "**sideline**", set_up: || guarded(Guard::builder("t")) },
    Case { name: "sideline, every call timed", set_up: spread },
    Case {
        name: "sideline, with a deadline",
        set_up: || guarded(Guard::builder("t").deadline(MINUTE)),
    },
    Case { name: "sideline, refused by an open breaker", set_up: refused },
    Case {
        name: "backon, Semaphore and failsafe",
        set_up: || stack(failsafe::Config::new().build()),
    },
    Case {
        name: "the same, counting only faults in a row",
        set_up: || {
            let policy = failure_policy::consecutive_failures(5, backoff::constant(MINUTE));
            stack(failsafe::Config::new().failure_policy(policy).build())
        },
    },
    Case { name: "tower's retry, budget, limit and timeout", set_up: tower_stack },
];

pub fn print() {
    println!("| A call | Instructions | ns | ns on each of two threads | Allocations |");
    println!("| --- | --: | --: | --: | --: |");
    let [alone, shared] = [1, 2].map(|threads| nanoseconds(CASES, 100_000, threads));
    for (n, case) in CASES.iter().enumerate() {
        println!(
            "| {} | {:.0} | {:.0} | {:.0} | {:.0} |",
            case.name,
            case.instructions(50_000),
            alone[n],
            shared[n],
            case.allocations(1000),
        );
    }
}

async fn work() -> Result<u32, std::fmt::Error> {
    black_box(Ok(1))
}

fn guarded(builder: sideline::Builder<Guard>) -> Calls {
    let guard = builder.build().unwrap();
    looped(async move || assert!(guard.call(work).await.is_ok()))
}

/// A guard times only some of a rapid run of calls, so this one moves on to a new guard before that.
fn spread() -> Calls {
    let guards: Vec<_> = (0..4000).map(|_| Guard::builder("t").build().unwrap()).collect();
    let mut made = 0;
    looped(async move || {
        assert!(guards[made / 32].call(work).await.is_ok());
        made += 1;
    })
}

fn refused() -> Calls {
    let builder = Guard::builder("t").max_attempts(1).breaker_faults(1);
    let guard = builder.breaker_cool_down(60 * MINUTE).build().unwrap();
    crate::case::runtime().block_on(guard.call(|| ready(Err::<(), _>(())))).unwrap_err();
    looped(async move || {
        assert_eq!(guard.call(work).await.unwrap_err().kind(), ErrorKind::BreakerOpen);
    })
}

fn stack(breaker: impl CircuitBreaker + Clone + Sync + 'static) -> Calls {
    let slots = Arc::new(Semaphore::new(16));
    looped(async move || {
        let attempt = || async {
            let _slot = slots.acquire().await;
            breaker.call(work()).await
        };
        assert!(attempt.retry(ExponentialBuilder::default()).await.is_ok());
    })
}

fn tower_stack() -> Calls {
    #[derive(Clone)]
    struct Budgeted(Arc<TpsBudget>);

    impl<T, E> Policy<(), T, E> for Budgeted {
        type Future = Ready<()>;

        fn retry(&mut self, (): &mut (), result: &mut Result<T, E>) -> Option<Ready<()>> {
            if result.is_ok() {
                self.0.deposit();
            }
            (result.is_err() && self.0.withdraw()).then(|| ready(()))
        }

        fn clone_request(&mut self, (): &()) -> Option<()> {
            Some(())
        }
    }

    let layers = ServiceBuilder::new().retry(Budgeted(Arc::default()));
    let mut service = layers.concurrency_limit(16).timeout(MINUTE).service_fn(|()| work());
    looped(async move || assert!(service.ready().await.unwrap().call(()).await.is_ok()))
}
