//! Slots, rates, the queue and deadlines.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;
use futures_util::poll;
use sideline::{ErrorKind, Guards, Limit, Rate, Throttle, Verdict};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{attempt, call, guard, ms, secs, start};

#[tokio::test(start_paused = true)]
async fn clones_share_one_limit_and_an_operation_is_built_only_once_admitted() {
    let guard = guard().concurrency(1..=1).build().unwrap();
    let begun = Instant::now();
    let built = RefCell::new(Vec::new());
    let one = |n| {
        let built = &built;
        guard.clone().call(move || {
            built.borrow_mut().push((n, begun.elapsed().as_secs()));
            attempt(secs(10), Ok(()))
        })
    };
    join_all((0..3).map(one)).await;
    assert_eq!(built.take(), [(0, 0), (1, 10), (2, 20)]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_leaves_before_or_after_its_grant_passes_the_slot_on() {
    for granted in [false, true] {
        let guard = guard().concurrency(1..=1).build().unwrap();
        let [mut a, mut b, mut c] =
            [secs(9), secs(9), ms(0)].map(|t| Box::pin(call(&guard, t, Ok(()))));
        assert!([poll!(&mut a), poll!(&mut b), poll!(&mut c)].iter().all(|poll| poll.is_pending()));
        if granted {
            drop((a, b))
        } else {
            drop((b, a))
        }
        assert!(poll!(&mut c).is_ready());
        assert_eq!((guard.stats().in_flight, guard.stats().waiting), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_waiter_that_keeps_time_can_leave_without_stranding_the_others() {
    let guard = guard().rate(Rate::new(1, secs(10))).build().unwrap();
    call(&guard, ms(0), Ok(())).await.unwrap();
    let begun = Instant::now();
    let mut keeper = Box::pin(call(&guard, ms(0), Ok(())));
    assert!(poll!(&mut keeper).is_pending());
    let other = start(call(&guard, ms(0), Ok(()))).await;
    drop(keeper);
    other.await.unwrap().unwrap();
    assert_eq!(begun.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_at_once() {
    let guard = guard().concurrency(1..=1).max_waiting(2).build().unwrap();
    let results = join_all((0..4).map(|_| call(&guard, secs(1), Ok(())))).await;
    let [Ok(()), Ok(()), Ok(()), Err(error)] = &results[..] else { panic!("{results:?}") };
    assert_eq!((error.kind(), error.limit()), (ErrorKind::Full, Some(Limit::Waiting(2))));
}

#[tokio::test(start_paused = true)]
async fn waiting_counts_against_the_deadline_and_not_against_the_attempt_timeout() {
    let hundred = async |builder: sideline::Builder<_>| {
        let guard = builder.concurrency(1..=1).max_attempts(1);
        let begun = Instant::now();
        let guard = sideline::Builder::<sideline::Guard>::build(guard).unwrap();
        let results = join_all((0..100).map(|_| call(&guard, ms(900), Ok(())))).await;
        (results.iter().filter(|result| result.is_ok()).count(), begun.elapsed(), guard.stats())
    };
    assert_eq!(hundred(guard().attempt_timeout(secs(1))).await.0, 100);
    let (done, took, stats) = hundred(guard().deadline(secs(1))).await;
    assert_eq!((done, took), (1, ms(900)));
    assert_eq!(stats.refusals, 99, "no work starts that cannot finish");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_cuts_an_attempt_and_an_expired_one_starts_none() {
    let guard = guard().build().unwrap();
    let deadline = Instant::now() + secs(2);
    for (attempts, may_have_run) in [(1, true), (0, false)] {
        let error = guard.call(|| attempt(secs(9), Ok(()))).deadline(deadline).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Deadline, attempts));
        assert_eq!((error.may_have_run(), Instant::now()), (may_have_run, deadline));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_can_go_now_goes_however_long_the_others_take() {
    let guard = guard().build().unwrap();
    join_all((0..100).map(|_| call(&guard, secs(5), Ok(())))).await;
    guard.call(|| attempt(ms(1), Ok(()))).deadline(Instant::now() + ms(2)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn waiters_that_are_never_polled_again_stall_nobody() {
    let guard = guard().rate(Rate::per_second(1)).build().unwrap();
    let begun = Instant::now();
    call(&guard, ms(0), Ok(())).await.unwrap();
    let mut waiters = Vec::new();
    let mut forgotten = Vec::new();
    for _ in 0..3 {
        waiters.push(start(call(&guard, ms(0), Ok(()))).await);
        forgotten.push(Box::pin(call(&guard, ms(0), Ok(()))));
        assert!(poll!(forgotten.last_mut().unwrap()).is_pending());
    }
    assert_eq!(join_all(waiters).await.into_iter().flatten().flatten().count(), 3);
    assert_eq!(begun.elapsed(), secs(5));
}

#[test]
fn a_waiter_is_served_when_the_runtime_of_a_later_one_is_idle_or_gone() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for is_gone in [false, true] {
        let lasting = runtime();
        let passing = runtime();
        let guard = guard().rate(Rate::new(1, ms(50))).patience(secs(3600)).build().unwrap();
        lasting.block_on(call(&guard, ms(0), Ok(()))).unwrap();
        let waiter = lasting.spawn(call(&guard, ms(0), Ok(())));
        lasting.block_on(tokio::task::yield_now());
        passing.block_on(async { poll!(Box::pin(call(&guard, ms(0), Ok(())))).is_pending() });
        let _idle = (!is_gone).then_some(passing);
        lasting.block_on(async { timeout(secs(60), waiter).await }).unwrap().unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn order_of_arrival_holds_while_every_deadline_can_be_met() {
    let guard = guard().concurrency(1..=1).deadline(secs(12)).build().unwrap();
    let next = Cell::new(0);
    let one = |n| {
        let next = &next;
        guard.call(move || {
            assert_eq!(next.replace(n + 1), n);
            attempt(ms(100), Ok(()))
        })
    };
    assert!(join_all((0..100).map(one)).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn under_overload_a_call_with_no_deadline_keeps_its_place() {
    let guard = guard().concurrency(1..=1).build().unwrap();
    let timed = || guard.call(|| attempt(ms(100), Ok(()))).deadline(Instant::now() + secs(1));
    let mut patient = None;
    for n in 0..200 {
        start(timed()).await;
        if n == 100 {
            patient = Some(start(call(&guard, ms(100), Ok(()))).await);
        }
        sleep(ms(25)).await;
    }
    assert!(guard.stats().refusals > 50);
    timeout(ms(0), patient.unwrap()).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_target_that_throttles_everything_is_given_up_after_a_minute_and_few_requests() {
    for (by, calls) in
        [(Throttle::Concurrency, 1), (Throttle::Concurrency, 2000), (Throttle::Rate, 2000)]
    {
        let guard = guard().build().unwrap();
        let begun = Instant::now();
        let results =
            join_all((0..calls).map(|_| call(&guard, ms(5), Err(Verdict::throttled(by))))).await;
        for error in results.into_iter().map(Result::unwrap_err) {
            assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Stalled, false));
        }
        assert!((secs(60)..secs(66)).contains(&begun.elapsed()), "{:?}", begun.elapsed());
        assert!(guard.stats().throttles < 120, "{:?}", guard.stats());
    }
}

#[tokio::test(start_paused = true)]
async fn long_work_is_progress_and_endless_work_is_not() {
    let guard = guard().concurrency(1..=1).build().unwrap();
    assert!(
        join_all((0..3).map(|_| call(&guard, secs(1800), Ok(())))).await.iter().all(Result::is_ok)
    );
    let _hung = start(call(&guard, secs(99_999), Ok(()))).await;
    let begun = Instant::now();
    let error = call(&guard, ms(1), Ok(())).await.unwrap_err();
    assert_eq!((error.kind(), error.limit()), (ErrorKind::Stalled, Some(Limit::Concurrency(1))));
    assert_eq!(begun.elapsed(), secs(31 * 60));
}

#[tokio::test(start_paused = true)]
async fn a_fixed_limit_above_the_real_one_does_not_spin() {
    let guard = guard().concurrency(20..=20).build().unwrap();
    let running = Cell::new(0);
    let target = || async {
        if running.get() == 10 {
            return attempt(ms(5), Err(Verdict::throttled(Throttle::Concurrency))).await;
        }
        running.set(running.get() + 1);
        sleep(secs(1)).await;
        running.set(running.get() - 1);
        Ok(())
    };
    let results = join_all((0..200).map(|_| guard.call(target).classify(|verdict| *verdict))).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(guard.stats().concurrency, 20);
    assert!(guard.stats().throttles < 1000, "{:?}", guard.stats());
}

#[tokio::test(start_paused = true)]
async fn a_quota_gives_its_burst_and_no_more_however_long_the_lull() {
    let guard = guard().rate(Rate::per_second(5)).build().unwrap();
    for _ in 0..2 {
        let begun = Instant::now();
        let sent = join_all(
            (0..7).map(|_| guard.call(|| async { Ok::<_, ()>(begun.elapsed().as_millis()) })),
        )
        .await;
        assert_eq!(sent.into_iter().flatten().collect::<Vec<_>>(), [0, 0, 0, 0, 0, 200, 400]);
        sleep(secs(3600)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn limits_change_while_calls_wait() {
    let guard = guard().concurrency(1..=1).build().unwrap();
    for _ in 0..10 {
        start(call(&guard, secs(10), Ok(()))).await;
    }
    guard.set_concurrency(4..=4).unwrap();
    assert_eq!((guard.stats().in_flight, guard.stats().waiting), (4, 6));
    guard.set_concurrency(2..=2).unwrap();
    sleep(secs(11)).await;
    assert_eq!((guard.stats().in_flight, guard.stats().waiting), (2, 4));

    guard.set_rate(Some(Rate::new(1, secs(3600)))).unwrap();
    guard.set_max_waiting(0);
    sleep(secs(30)).await;
    assert_eq!(call(&guard, ms(0), Ok(())).await.unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(guard.stats().waiting, 3);
    guard.set_rate(None).unwrap();
    assert_eq!(guard.stats().waiting, 1);
}

#[test]
fn a_set_of_guards_forgets_the_idle_and_refuses_when_none_is() {
    let guards = Guards::default();
    let held = guards.get("held").unwrap();
    held.set_concurrency(3..=3).unwrap();
    for n in 0..25_000 {
        guards.get(&n.to_string()).unwrap();
    }
    assert!(guards.stats().len() <= 10_000);
    assert_eq!(guards.get("held").unwrap().stats().concurrency, 3);

    let busy: Vec<_> = (0..9_999).map(|n| guards.get(&format!("busy-{n}")).unwrap()).collect();
    assert_eq!(guards.get("one more").unwrap_err().limit(), Some(Limit::Targets(10_000)));
    drop(busy);
    guards.get("one more").unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_cold_start_does_not_get_the_next_burst_shed() {
    let guard = guard().build().unwrap();
    call(&guard, secs(4), Ok(())).await.unwrap();
    let quick = |_| guard.call(|| attempt(ms(50), Ok(()))).deadline(Instant::now() + secs(3));
    assert!(join_all((0..100).map(quick)).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn the_next_token_is_taken_on_time_whichever_waiters_have_left() {
    for leaving in 0..7 {
        let guard = guard().rate(Rate::per_second(1)).build().unwrap();
        let begun = Instant::now();
        call(&guard, ms(0), Ok(())).await.unwrap();
        let mut waiters = Vec::new();
        for _ in 0..3 {
            waiters.push(start(call(&guard, ms(0), Ok(()))).await);
        }
        sleep(ms(500)).await;
        (0..3).filter(|n| leaving >> n & 1 == 1).for_each(|n| waiters[n].abort());
        let done = join_all(waiters).await.into_iter().flatten().flatten().count();
        assert_eq!(begun.elapsed(), secs(done as u64), "{leaving:03b}");
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_deadlines_the_sooner_holds() {
    let guard = guard().build().unwrap();
    let begun = Instant::now();
    let call = guard.call(|| attempt(secs(9), Ok(()))).deadline(begun + secs(1));
    call.deadline(begun + secs(5)).await.unwrap_err();
    assert_eq!(begun.elapsed(), secs(1));
}
