//! Retry alone, with no delay. The peers get a sleeper that returns at once.

use std::cell::Cell;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::time::Duration;

use backon::Retryable;
use sideline::Guard;
use tower::{ServiceBuilder, ServiceExt};

use crate::case::{Calls, Case, looped, nanoseconds};

const RETRIES: u32 = 10;

/// For each contender, a call that succeeds at once and one that needs its retries.
pub const CASES: &[[Case; 2]] = &[
    [
        Case { name: "**sideline**, which still keeps its limits", set_up: || sideline(0) },
        Case { name: "sideline retries", set_up: || sideline(RETRIES) },
    ],
    [
        Case { name: "backoff", set_up: || backoff(0) },
        Case { name: "backoff retries", set_up: || backoff(RETRIES) },
    ],
    [
        Case { name: "backon", set_up: || backon(0) },
        Case { name: "backon retries", set_up: || backon(RETRIES) },
    ],
    [
        Case { name: "tower", set_up: || tower(0) },
        Case { name: "tower retries", set_up: || tower(RETRIES) },
    ],
];

pub fn print() {
    println!("| Retry alone | Instructions a call | ns | Instructions a retry | ns |");
    println!("| --- | --: | --: | --: | --: |");
    for pair in CASES {
        let [instructions, more_instructions] = pair.map(|case| case.instructions(20_000));
        let [time, more_time] = nanoseconds(pair, 10_000, 1)[..] else { unreachable!() };
        println!(
            "| {} | {instructions:.0} | {time:.0} | {:.0} | {:.0} |",
            pair[0].name,
            (more_instructions - instructions) / f64::from(RETRIES),
            (more_time - time) / f64::from(RETRIES),
        );
    }
}

/// Fails until no `faults` are left.
fn work(faults: &Cell<u32>) -> Ready<Result<u32, ()>> {
    ready(black_box(faults.get().checked_sub(1).map_or(Ok(1), |left| {
        faults.set(left);
        Err(())
    })))
}

fn sideline(faults: u32) -> Calls {
    let builder = Guard::builder("t").breaker(false).schedule(|| backoff::backoff::Zero {});
    let guard = builder.max_attempts(RETRIES + 1).retry_budget(u32::MAX, 1.0).build().unwrap();
    looped(async move || {
        let faults = Cell::new(faults);
        assert!(guard.call(|| work(&faults)).await.is_ok());
    })
}

fn backoff(faults: u32) -> Calls {
    struct NoSleep;

    impl backoff::future::Sleeper for NoSleep {
        type Sleep = Ready<()>;

        fn sleep(&self, _: Duration) -> Ready<()> {
            ready(())
        }
    }

    looped(async move || {
        let faults = Cell::new(faults);
        let attempt = || ready(work(&faults).into_inner().map_err(backoff::Error::transient));
        let schedule = backoff::backoff::Zero {};
        assert!(backoff::future::Retry::new(NoSleep, schedule, |(), _| (), attempt).await.is_ok());
    })
}

fn backon(faults: u32) -> Calls {
    looped(async move || {
        let faults = Cell::new(faults);
        let schedule = backon::ConstantBuilder::new()
            .with_delay(Duration::ZERO)
            .with_max_times(RETRIES as usize);
        assert!((|| work(&faults)).retry(schedule).sleep(|_| ready(())).await.is_ok());
    })
}

fn tower(faults: u32) -> Calls {
    #[derive(Clone)]
    struct Left(u32);

    impl<T, E> tower::retry::Policy<(), T, E> for Left {
        type Future = Ready<()>;

        fn retry(&mut self, (): &mut (), result: &mut Result<T, E>) -> Option<Ready<()>> {
            self.0 = self.0.checked_sub(1).filter(|_| result.is_err())?;
            Some(ready(()))
        }

        fn clone_request(&mut self, (): &()) -> Option<()> {
            Some(())
        }
    }

    looped(async move || {
        let faults = Cell::new(faults);
        let service = ServiceBuilder::new().retry(Left(RETRIES)).service_fn(|()| work(&faults));
        assert!(service.oneshot(()).await.is_ok());
    })
}
