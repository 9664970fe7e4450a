//! Sends through a router while things go wrong, beside calls to a function that has room.

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::JoinError;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep, timeout};

use super::coverage::count;
use super::world::{QUIET_RUN, ROUND_TRIP, World, ms, one_in, panic_quietly, pick};
use crate::{Envelope, KinesisSink, Priority, Request, Routed, Router, Rule, SqsSink, Unsent};

/// Milliseconds. A send that has not ended by then is waiting for a wake-up that will never come.
const NEVER: u64 = 7 * 24 * 3600 * 1000;

#[derive(Clone, Debug)]
struct Plan {
    payload: String,
    arrival: u64,
    time: Option<u64>,
    dropped_after: Option<u64>,
    repeatable: bool,
    priority: Priority,
}

/// The deadline, the end, and the result unless the send was dropped.
type Ended = (Option<Instant>, Instant, Result<Result<Routed, Unsent>, Elapsed>);

pub async fn send(world: &World, rng: &mut Rng) {
    let router = router(world, rng);
    let calls = rng.u32(5..60);
    let spread = pick(rng, [1, 500, 4000]);
    let draw = |n: u32| Plan {
        payload: n.to_string(),
        arrival: rng.u64(..spread),
        time: rng.bool().then(|| rng.u64(..3000)),
        dropped_after: one_in(rng, 8).then(|| rng.u64(..1000)),
        repeatable: rng.bool(),
        priority: pick(
            rng,
            [Priority::Background, Priority::Normal, Priority::Normal, Priority::Critical],
        ),
    };
    let sends: Vec<_> = (0..calls).map(draw).collect();

    let faults = tokio::spawn(world.clone().disturb(rng.fork()));
    let tasks =
        join_all(sends.iter().map(|send| tokio::spawn(send.clone().through(router.clone()))));
    let neighbours = join_all((0..4).map(|_| call_neighbour(world, rng.u64(..4000))));
    let (ends, _, faults) = tokio::join!(tasks, neighbours, faults);
    faults.unwrap();

    let side_line = world.side_line();
    sends.iter().zip(ends).for_each(|(send, ended)| send.check(ended, world, &side_line));
    for (name, stats) in world.guards.stats() {
        assert_eq!((stats.in_flight, stats.waiting), (0, 0), "`{name}` has leaked");
    }
}

fn router(world: &World, rng: &mut Rng) -> Router {
    let router = match &world.queue {
        Some(queue) => Router::builder(world.hot(), SqsSink::new(&world.sqs, queue.url())),
        None => Router::builder(world.hot(), KinesisSink::new(&world.kinesis, "side")),
    };
    let rule = Rule::when("rule", |request| match request.payload() {
        b"13" => panic_quietly(),
        payload => payload.ends_with(b"9"),
    });
    let router = router.key_by(|request| Some((request.payload()[0] % 3).to_string()));
    router.divert_if(if rng.bool() { rule.or(Rule::anomalous()) } else { rule }).build().unwrap()
}

async fn call_neighbour(world: &World, arrival: u64) {
    sleep(ms(arrival)).await;
    let begun = Instant::now();
    world.lambda.invoke().function_name("quiet").send().await.unwrap();
    let is_unharmed = begun.elapsed() == QUIET_RUN + ROUND_TRIP;
    assert!(is_unharmed || world.journal.has_jumped_since(begun), "a hot target slowed another");
}

impl Plan {
    async fn through(self, router: Router) -> Ended {
        sleep(ms(self.arrival)).await;
        let deadline = self.time.map(|time| Instant::now() + ms(time));
        let mut request =
            Request::new(self.payload).repeatable(self.repeatable).priority(self.priority);
        if let Some(at) = deadline {
            request = request.deadline(at);
        }
        let send = router.send(request);
        let result = timeout(ms(self.dropped_after.unwrap_or(NEVER)), send).await;
        (deadline, Instant::now(), result)
    }

    fn check(&self, ended: Result<Ended, JoinError>, world: &World, side_line: &[Envelope]) {
        let payload = self.payload.as_bytes();
        let journal = &world.journal;
        let runs = journal.runs(payload);
        if let Some((_, earlier @ [_, ..])) = runs.split_last() {
            let was_asked_for = world.retries_failed && earlier.iter().all(|ran| ran.failed);
            assert!(self.repeatable || was_asked_for, "it ran twice: {self:?}");
            count("repeated");
        }
        let (deadline, ended_at, result) = match ended {
            Ok(ended) => ended,
            Err(panic) => {
                assert!(panic.into_panic().is::<()>(), "the crate panicked: {self:?}");
                return count("panicked");
            }
        };
        if let Some(deadline) = deadline {
            assert!(ended_at <= journal.due(deadline), "it outlived its deadline: {self:?}");
            let latest = journal.due(deadline + ROUND_TRIP / 2);
            assert!(runs.iter().all(|ran| ran.at <= latest), "it was started too late: {self:?}");
        }
        let mut kept = side_line.iter().filter(|envelope| envelope.payload() == Some(payload));
        match result {
            Ok(Ok(Routed::Invoked(reply))) => {
                assert!(reply.payload() == payload && kept.count() == 0, "{self:?}");
                count("invoked");
            }
            Ok(Ok(Routed::Diverted(receipt))) => {
                let envelope = kept.next().unwrap_or_else(|| panic!("it was lost: {self:?}"));
                assert!(kept.chain([envelope]).all(|copy| copy.id() == receipt.id()), "{self:?}");
                assert!(envelope.may_have_run() || runs.is_empty(), "it ran unnoticed: {self:?}");
                let is_safe = self.repeatable || runs.iter().all(|ran| ran.failed);
                assert!(is_safe, "the side line will run it twice: {self:?}");
                count(receipt.reason());
            }
            Ok(Err(unsent)) => {
                assert_eq!(unsent.payload(), payload);
                assert!(unsent.may_have_run() || runs.is_empty(), "it ran unnoticed: {self:?}");
                assert!(
                    unsent.may_be_diverted() || kept.count() == 0,
                    "diverted unnoticed: {self:?} {unsent}"
                );
                assert!(
                    side_line.iter().all(|kept| (kept.payload() == Some(payload))
                        == (Some(kept.id()) == unsent.id()))
                );
                count("handed back");
            }
            Err(_) => {
                assert!(self.dropped_after.is_some(), "it never ended: {self:?}");
                count("dropped");
            }
        }
    }
}
