//! Callers that go straight to the service, with no SDK client in between.

use std::sync::Arc;
use std::time::Duration;

use sideline::{Guard, Guards, Settings, Verdict};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::sdk_rules::{Sdk, max_attempts};
use super::service::{Answer, Running};
use super::{Api, Call, Caller, Played, World, secs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// The SDK's retry rules.
    Plain,
    /// The same with other jitter, which shows how much of a difference is chance.
    #[allow(dead_code, reason = "only the benchmark reports that")]
    PlainAgain,
    /// A guard as `attach!` makes it.
    Guarded,
    /// The same inside `tokio::time::timeout`, so that it is not told the deadline.
    Untold,
    /// A semaphore of this size, which sheds a call that has waited for half of its time.
    Semaphore(usize),
}

#[derive(Clone)]
enum Client {
    Plain(Sdk),
    Guarded { guard: Guard, is_told: bool },
    Semaphore(Arc<Semaphore>),
}

#[derive(Clone)]
struct Process {
    client: Client,
    api: Api,
    service: Arc<Running>,
}

impl Model {
    pub fn play(self, world: &World) -> Played {
        world.play(|service, number| {
            if self == Self::PlainAgain {
                fastrand::seed(!world.seed);
            }
            let client = match (self, number) {
                (Self::Plain | Self::PlainAgain, _) | (_, None) => Client::Plain(Sdk::new()),
                (Self::Semaphore(slots), _) => Client::Semaphore(Arc::new(Semaphore::new(slots))),
                (Self::Guarded | Self::Untold, Some(number)) => {
                    let settings = Settings::builder()
                        .seed(world.seed << 16 | number as u64)
                        .max_attempts(max_attempts(world.api));
                    let guard = Guards::new(settings.build().unwrap()).get("target").unwrap();
                    Client::Guarded { guard, is_told: self == Self::Guarded }
                }
            };
            Process { client, api: world.api, service: service.clone() }
        })
    }
}

impl Caller for Process {
    async fn call(self, call: Call) -> bool {
        let service = &*self.service;
        let time = call.timeout.map_or(Duration::MAX, secs);
        match &self.client {
            Client::Plain(sdk) => {
                timeout(time, sdk.call(service, self.api, call)).await == Ok(true)
            }
            Client::Semaphore(slots) => {
                let attempt = async {
                    let Ok(_slot) = timeout(time / 2, slots.acquire()).await else { return false };
                    service.request(call).await == Answer::Done
                };
                timeout(time, attempt).await == Ok(true)
            }
            Client::Guarded { guard, is_told } => {
                let attempt = || async {
                    match service.request(call).await {
                        Answer::Done => Ok(()),
                        Answer::Throttled(by) => Err(Verdict::throttled(by)),
                        Answer::Fault => Err(Verdict::may_have_run()),
                        Answer::Reset => Err(Verdict::lost_connection()),
                    }
                };
                let guarded = guard.call(attempt).classify(|verdict| *verdict);
                match Instant::now().checked_add(time).filter(|_| *is_told) {
                    Some(deadline) => guarded.deadline(deadline).await.is_ok(),
                    None => matches!(timeout(time, guarded).await, Ok(Ok(()))),
                }
            }
        }
    }
}
