//! An account, clients with random settings, and the faults that they can meet.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, advance, sleep};

use super::coverage::count;
use crate::sim::{self, Execution, Fault};
use crate::sync::{Mutex, lock};
use crate::{Envelope, Guard, Guards, Invoker, Rate, Settings, attach};

pub const ROUND_TRIP: Duration = Duration::from_millis(4);

/// How long each call to the function `quiet` runs.
pub const QUIET_RUN: Duration = Duration::from_millis(50);

/// Any attempt timeout that is drawn is longer than this.
pub const SHORT_RUN: Duration = Duration::from_millis(100);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn pick<T: Clone, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)].clone()
}

pub fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

/// Panics without a message.
pub fn panic_quietly() -> ! {
    resume_unwind(Box::new(()))
}

/// One run of the function `hot`.
#[derive(Clone, Copy, Debug)]
pub struct Ran {
    pub at: Instant,
    pub failed: bool,
}

#[derive(Default)]
pub struct Journal {
    pub has_faults: AtomicBool,
    /// By payload.
    runs: Mutex<HashMap<Vec<u8>, Vec<Ran>>>,
    /// From and to.
    jumps: Mutex<Vec<(Instant, Instant)>>,
}

impl Journal {
    pub fn runs(&self, payload: &[u8]) -> Vec<Ran> {
        lock(&self.runs).get(payload).cloned().unwrap_or_default()
    }

    /// When a timer that is set for `at` fires.
    pub fn due(&self, at: Instant) -> Instant {
        let jumps = lock(&self.jumps);
        jumps.iter().fold(at, |at, (from, to)| if (from..to).contains(&&at) { *to } else { at })
    }

    pub fn has_jumped_since(&self, at: Instant) -> bool {
        lock(&self.jumps).iter().any(|(_, to)| *to >= at)
    }
}

#[derive(Clone)]
pub struct World {
    pub aws: sim::Aws,
    pub journal: Arc<Journal>,
    pub guards: Guards,
    pub lambda: aws_sdk_lambda::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub kinesis: aws_sdk_kinesis::Client,
    /// The side line is this queue, or else the stream `side`.
    pub queue: Option<sim::Queue>,
    pub retries_failed: bool,
}

impl World {
    pub fn new(rng: &mut Rng) -> Self {
        let aws = sim::Aws::new();
        let journal = Arc::<Journal>::default();
        let written = journal.clone();
        let mut own = rng.fork();
        aws.round_trip(ROUND_TRIP).function("hot").handler(move |payload| {
            let has_faults = written.has_faults.load(Relaxed);
            let ran = Ran { at: Instant::now(), failed: has_faults && one_in(&mut own, 10) };
            lock(&written.runs).entry(payload.into()).or_default().push(ran);
            let time = if has_faults { pick(&mut own, [1, 30, 100, 300, 1500]) } else { 10 };
            let result = if ran.failed {
                Execution::fails("E", "")
            } else {
                Execution::returns(payload.to_vec())
            };
            result.after(ms(time))
        });
        aws.function("quiet").reserve(20).handler(|_| Execution::returns("").after(QUIET_RUN));

        let retries_failed = one_in(rng, 4);
        let hot = [("hot", settings(rng, retries_failed, journal.clone()))];
        let guards =
            Guards::with_targets(Settings::builder().seed(rng.u64(..)).build().unwrap(), hot);
        let config = aws.config();
        Self {
            lambda: attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&config), &guards),
            sqs: attach!(aws_sdk_sqs, aws_sdk_sqs::Client::new(&config), &guards),
            kinesis: attach!(aws_sdk_kinesis, aws_sdk_kinesis::Client::new(&config), &guards),
            queue: pick(rng, [Some("side"), Some("side.fifo"), None]).map(|name| aws.queue(name)),
            aws,
            journal,
            guards,
            retries_failed,
        }
    }

    pub fn hot(&self) -> Invoker {
        Invoker::new(&self.lambda, "hot")
    }

    pub fn hot_guard(&self) -> Guard {
        self.guards.get("hot").unwrap()
    }

    pub fn side_line(&self) -> Vec<Envelope> {
        let bodies = match &self.queue {
            Some(queue) => queue.messages().into_iter().map(String::into_bytes).collect(),
            None => self.aws.stream("side").records(),
        };
        bodies.iter().map(|body| Envelope::decode(body).unwrap()).collect()
    }

    /// Brings one fault after another, and then sets everything right.
    pub async fn disturb(self, mut rng: Rng) {
        self.journal.has_faults.store(true, Relaxed);
        self.limit_function(&mut rng);
        for _ in 0..rng.u32(..16) {
            // A change of limits can be an event, and so meet the hook that panics.
            let _ = catch_unwind(AssertUnwindSafe(|| self.inject_fault(&mut rng)));
            if one_in(&mut rng, 12) {
                let from = Instant::now();
                let jump = ms(pick(&mut rng, [50, 2000, 70_000, 3_600_000]));
                lock(&self.journal.jumps).push((from, from + jump));
                advance(jump).await;
                count("clock jump");
            }
            sleep(ms(rng.u64(..500))).await;
        }
        self.journal.has_faults.store(false, Relaxed);
        self.aws.account_limit(1000).function("hot").reserve(None).faults().clear();
        self.side_faults(|faults| _ = faults.clear());
        let guard = self.hot_guard();
        guard.set_max_waiting(100_000);
        guard.set_rate(None).and(guard.set_concurrency(1..=10_000)).unwrap();
    }

    fn inject_fault(&self, rng: &mut Rng) {
        let share = pick(rng, [0.0, 0.1, 0.5, 1.0]);
        let mut error = |code| {
            let (status, code) =
                pick(rng, [(500, "ServiceException"), (403, "AccessDeniedException"), code]);
            pick(
                rng,
                [
                    Fault::Refused,
                    Fault::LostReply,
                    Fault::Hang,
                    Fault::Error(status, code),
                    Fault::Error(status, code),
                ],
            )
        };
        let main = error((502, "ResourceNotReadyException"));
        let side = error((400, "ThrottlingException"));
        match rng.u32(..10) {
            0..3 => _ = self.aws.function("hot").faults().share(share, main),
            3 => self.side_faults(|faults| _ = faults.share(share, side)),
            4 => self.side_faults(|faults| _ = faults.entries(share, "InternalFailure")),
            5 => self.limit_function(rng),
            6 => self.hot_guard().set_concurrency(1..=rng.u32(1..20)).unwrap(),
            7 => self
                .hot_guard()
                .set_rate(rng.bool().then(|| Rate::per_second(rng.u32(1..50))))
                .unwrap(),
            8 => self.hot_guard().set_max_waiting(rng.usize(..20)),
            _ => {
                let length = ms(pick(rng, [300, 5000, 3_600_000]));
                for (name, _) in self.guards.stats() {
                    self.guards.get(&name).unwrap().freeze(length);
                }
                count("freeze");
            }
        }
    }

    /// By its own reservation, or by what `quiet` leaves of the account's quota.
    fn limit_function(&self, rng: &mut Rng) {
        let limit = pick(rng, [0, 1, 2, 5, 10, 100]);
        let is_reserved = rng.bool();
        self.aws.account_limit(20 + limit).function("hot").reserve(is_reserved.then_some(limit));
    }

    fn side_faults(&self, change: impl Fn(&sim::Faults)) {
        change(self.aws.stream("side").faults());
        if let Some(queue) = &self.queue {
            change(queue.faults());
        }
    }
}

fn settings(rng: &mut Rng, retry_failed: bool, journal: Arc<Journal>) -> Settings {
    let mut settings = Settings::builder()
        .seed(rng.u64(..))
        .initial_concurrency(pick(rng, [1, 16, 200]))
        .max_attempts(rng.u32(1..6))
        .backoff(ms(rng.u64(1..200)), ms(rng.u64(1..5000)))
        .retry_budget(pick(rng, [1, 100]), 0.2)
        .retry_failed(retry_failed)
        .breaker(!one_in(rng, 5))
        .breaker_faults(rng.u32(1..8))
        .breaker_cool_down(ms(pick(rng, [10, 1000, 5000])));
    if rng.bool() {
        settings = settings.attempt_timeout(SHORT_RUN + ms(rng.u64(10..2000)));
    }
    if one_in(rng, 3) {
        settings = settings.patience(ms(rng.u64(500..5000)));
    }
    if one_in(rng, 3) {
        let rng = Mutex::new(rng.fork());
        settings = settings.on_event(move |_, _| {
            if journal.has_faults.load(Relaxed) && one_in(&mut lock(&rng), 10) {
                panic_quietly();
            }
        });
    }
    settings.build().unwrap()
}
