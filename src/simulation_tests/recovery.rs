//! What must work once the faults are over, with the guards that have been through them.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use tokio::time::{Instant, sleep, timeout};

use super::coverage::count;
use super::world::{ROUND_TRIP, SHORT_RUN, World, ms, pick};
use crate::{Checkpoint, Rate, Redrive, Throttle, Verdict};

/// Longer than a redrive hides a message, and than any cool-down.
const IDLE_TIME: Duration = Duration::from_secs(16 * 60);

/// One redrive is dropped among faults. The next must bring back all that it left.
pub async fn redrive(world: &World, rng: &mut Rng) {
    let diverted = world.side_line();
    let begun = Instant::now();
    let redrive = match &world.queue {
        Some(queue) => Redrive::from_sqs(&world.sqs, queue.url(), world.hot()),
        None => Redrive::from_kinesis(&world.kinesis, "side", &Checkpoint::new(), world.hot()),
    };
    let redrive = redrive.any_function().rate(Rate::per_second(50)).concurrency(rng.usize(1..8));
    let redrive = redrive.build().unwrap();
    let faults = tokio::spawn(world.clone().disturb(rng.fork()));
    let first = timeout(ms(rng.u64(..3000)), AssertUnwindSafe(redrive.run()).catch_unwind()).await;
    assert!(!matches!(first, Ok(Err(panic)) if !panic.is::<()>()), "the crate panicked");
    faults.await.unwrap();
    sleep(IDLE_TIME).await;

    redrive.run().await.unwrap();
    // The records of batches are not for this function.
    for envelope in diverted.iter().filter(|envelope| envelope.record().is_none()) {
        let runs = world.journal.runs(envelope.payload().unwrap());
        assert!(
            runs.iter().any(|ran| ran.at >= begun && !ran.failed),
            "{envelope:?} never came back"
        );
        count("redriven");
    }
}

/// A burst drains at the speed of a limit that the guard is not told, or at once if there is room.
pub async fn burst(world: &World, rng: &mut Rng) {
    sleep(IDLE_TIME).await;
    let (limit, calls) = pick(rng, [(3, 200), (10, 500), (40, 1000), (1000, 100)]);
    let guard = world.hot_guard();
    let running = Cell::new(0);
    let begun = Instant::now();
    let times: Vec<_> = (0..calls).map(|_| ms(rng.u64(20..SHORT_RUN.as_millis() as u64))).collect();
    let attempt = async |time| {
        if running.get() >= limit {
            sleep(ROUND_TRIP).await;
            return Err(());
        }
        running.set(running.get() + 1);
        sleep(time).await;
        running.set(running.get() - 1);
        Ok(())
    };
    let throttled = |(): &()| Verdict::throttled(Throttle::Concurrency);
    let all = times.iter().map(|time| guard.call(|| attempt(*time)).classify(throttled));
    all.collect::<FuturesUnordered<_>>().try_collect::<()>().await.unwrap();

    // The faults may have left a probe to make and one slot, which ten steps of 30 ms bring to a thousand.
    let ideal = times.iter().sum::<Duration>() / limit;
    let ramp = 2 * SHORT_RUN + ms(300);
    let took = begun.elapsed();
    assert!(
        took <= ideal.mul_f64(1.1) + ramp,
        "{calls} calls on {limit} slots took {took:?}, not {ideal:?}"
    );

    // Calls that fit wait for nothing, even when they come too fast for all to be timed.
    let begun = Instant::now();
    let successes = guard.stats().successes;
    let width = guard.stats().concurrency.min(2);
    for _ in 0..200 / width {
        try_join_all((0..width).map(|_| guard.call(|| attempt(ms(1))).classify(throttled)))
            .await
            .unwrap();
    }
    let stats = guard.stats();
    assert_eq!((begun.elapsed(), stats.successes - successes), (ms(200) / width, 200));
    assert_eq!((stats.in_flight, stats.waiting), (0, 0));
}
