//! Shared budgets and priorities.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use sideline::{
    ErrorKind, Guard, Invoker, Priority, Rate, Scope, SharedBudget, Throttle, Verdict, sim,
};
use tokio::time::{Instant, sleep, timeout};

use crate::scenario::sharing::{priorities, spiky_neighbour};
use crate::support::{attempt, call, guard, ms, runs_for, secs, start};

async fn flood(guard: &Guard, calls: u64) {
    for n in 0..calls {
        start(call(guard, ms(1000 + n % 97), Ok(()))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_idle_is_lent_up_to_a_ceiling_and_a_share_is_given_back() {
    let budget = SharedBudget::at_most(10).unwrap();
    let owner = guard().parent(&budget).share(7).build().unwrap();
    let borrower = guard().parent(&budget).concurrency(1..=9).build().unwrap();
    let held = || (owner.stats().in_flight, borrower.stats().in_flight);
    flood(&borrower, 200).await;
    assert_eq!(held(), (0, 9));
    flood(&owner, 70).await;
    sleep(secs(2)).await;
    assert_eq!(held(), (7, 3));
    sleep(secs(12)).await;
    assert_eq!((held(), budget.in_flight()), ((0, 9), 9));
    assert!(SharedBudget::at_most(0).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_function_with_its_own_reservation_never_waits_for_a_full_account() {
    let aws = sim::Aws::new();
    aws.account_limit(110).function("spiky").handler(runs_for(secs(10)));
    aws.function("reserved").reserve(100).handler(runs_for(secs(1)));
    let lambda = sideline::attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()));
    let burst = async |name, calls| {
        let invoker = Invoker::new(&lambda, name);
        let begun = Instant::now();
        assert!(join_all((0..calls).map(|_| invoker.invoke("1"))).await.iter().all(Result::is_ok));
        begun.elapsed().as_secs()
    };
    let later = async {
        sleep(secs(2)).await;
        burst("reserved", 100).await
    };
    assert_eq!(tokio::join!(burst("spiky", 50), later), (50, 1));
}

#[tokio::test(start_paused = true)]
async fn higher_priorities_go_first_within_a_guard_and_across_guards() {
    for across in [false, true] {
        let budget = SharedBudget::at_most(1).unwrap();
        let order = Arc::new(Mutex::new(Vec::new()));
        let new = || guard().parent(&budget).build().unwrap();
        let first = new();
        let mut calls = Vec::new();
        for priority in
            [Priority::Normal, Priority::Background, Priority::Normal, Priority::Critical]
        {
            let call = call(&if across { new() } else { first.clone() }, secs(1), Ok(()));
            let order = order.clone();
            let noted = async move { call.await.map(|()| order.lock().unwrap().push(priority)) };
            calls.push(start(Scope::current().priority(priority).enter(noted)).await);
        }
        join_all(calls).await;
        assert_eq!(
            *order.lock().unwrap(),
            [Priority::Normal, Priority::Critical, Priority::Normal, Priority::Background]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_its_lowest_priority_for_a_higher() {
    let guard = guard().concurrency(1..=1).max_waiting(2).build().unwrap();
    let mut calls = Vec::new();
    for priority in [
        Priority::Normal,
        Priority::Normal,
        Priority::Background,
        Priority::Critical,
        Priority::Normal,
    ] {
        calls.push(start(guard.call(|| attempt(secs(1), Ok(()))).priority(priority)).await);
    }
    let kinds: Vec<_> = join_all(calls)
        .await
        .into_iter()
        .map(|end| end.unwrap().err().map(|error| error.kind()))
        .collect();
    assert_eq!(kinds, [None, None, Some(ErrorKind::Full), None, Some(ErrorKind::Full)]);
}

/// Random guards under one budget, with throttles, faults and drops. Returns the most that ran at once.
async fn storm(seed: u64, unit: std::time::Duration) -> u32 {
    let mut rng = fastrand::Rng::with_seed(seed);
    let size = rng.u32(1..12);
    let running = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
    let budget = SharedBudget::at_most(size).unwrap();
    let mut child = |_| {
        let builder = guard()
            .parent(&budget)
            .share(rng.u32(..5))
            .concurrency(1..=rng.u32(1..9))
            .max_waiting([0, 3, 999][rng.usize(..3)]);
        let builder = builder.backoff(unit, unit * 4).breaker_cool_down(unit * 5);
        if rng.u8(..4) == 0 { builder.rate(Rate::new(2, unit)) } else { builder }.build().unwrap()
    };
    let guards: Vec<_> = (0..4).map(&mut child).collect();
    struct Running(Arc<[AtomicU32; 2]>);
    impl Drop for Running {
        fn drop(&mut self) {
            self.0[0].fetch_sub(1, SeqCst);
        }
    }
    let mut calls = Vec::new();
    for _ in 0..80 {
        let running = running.clone();
        let mut own = rng.fork();
        let operation = move || {
            running[1].fetch_max(running[0].fetch_add(1, SeqCst) + 1, SeqCst);
            let errors = [
                Verdict::throttled(Throttle::Account),
                Verdict::throttled(Throttle::Concurrency),
                Verdict::not_run(),
            ];
            let token = Running(running.clone());
            let work = attempt(
                unit * own.u32(..4),
                errors.get(own.usize(..25)).map_or(Ok(()), |e| Err(*e)),
            );
            async move { (work.await, token).0 }
        };
        let priority = [Priority::Background, Priority::Normal, Priority::Critical][rng.usize(..3)];
        let call =
            guards[rng.usize(..4)].call(operation).classify(|verdict| *verdict).priority(priority);
        let wait = unit * rng.u32(..30);
        let is_dropped = rng.u8(..4) == 0;
        let life = unit * rng.u32(..9);
        calls.push(tokio::spawn(async move {
            sleep(wait).await;
            timeout(if is_dropped { life } else { secs(59) }, call).await.is_ok() || is_dropped
        }));
    }
    assert!(
        join_all(calls).await.into_iter().all(|ended| ended.unwrap()),
        "seed {seed}: a call was never woken"
    );
    assert!(
        guards.iter().all(|guard| guard.stats().in_flight == 0 && guard.stats().waiting == 0),
        "seed {seed}"
    );
    assert!(budget.in_flight() == 0 && running[1].load(SeqCst) <= size, "seed {seed}");
    running[1].load(SeqCst)
}

/// `SIDELINE_SEEDS` asks for more.
#[test]
fn a_budget_is_never_passed_never_leaks_and_strands_nobody() {
    let seeds = std::env::var("SIDELINE_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    assert!((0..seeds).map(|seed| sim::run(storm(seed, ms(10)))).max() > Some(5));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_same_holds_across_threads() {
    let storms = join_all((0..100).map(|seed| tokio::spawn(storm(seed, ms(1))))).await;
    assert!(storms.into_iter().map(Result::unwrap).max() > Some(1));
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn a_spiky_neighbour_fills_the_quota_and_spares_the_others() {
    let (calm, _) = spiky_neighbour(1.0, true, 1);
    let (beside_spike, used) = spiky_neighbour(3000.0, true, 1);
    let figures = (beside_spike.done(), beside_spike.p99() / calm.p99(), used);
    assert!(figures.0 >= 0.99 && figures.1 <= 1.2 && figures.2 >= 0.95, "{figures:?}");
}

#[test]
#[ignore = "long: run scripts/test-long"]
fn critical_calls_hardly_feel_twice_the_capacity() {
    for seed in 1..=2 {
        let idle = priorities(0.3, Priority::Critical, seed);
        let loaded = priorities(2.0, Priority::Critical, seed);
        let figures = (loaded.done(), loaded.p99() / idle.p99());
        assert!(figures.0 >= 0.999 && figures.1 <= 1.3, "{figures:?}");
    }
}
