//! The retry rules of the SDK's standard mode, which run hundreds of times faster than the SDK.
//! A test checks them against the real clients.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::service::{Answer, Running};
use super::{Api, Call, secs};

const QUOTA: usize = 500;

/// A process's retry quota.
#[derive(Clone, Debug)]
pub struct Sdk(Arc<Semaphore>);

pub fn max_attempts(api: Api) -> u32 {
    match api {
        Api::Invoke => 3,
        Api::Read => 4,
    }
}

impl Sdk {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(QUOTA)))
    }

    pub async fn call(&self, service: &Running, api: Api, call: Call) -> bool {
        // The tokens of a call's last retry return when it ends. Those of its earlier ones do not.
        let mut tokens = None;
        for attempt in 1..=max_attempts(api) {
            let (cost, base) = match (service.request(call).await, api) {
                (Answer::Done, _) => {
                    if tokens.is_none() && self.0.available_permits() < QUOTA {
                        self.0.add_permits(1);
                    }
                    return true;
                }
                _ if attempt == max_attempts(api) => break,
                (Answer::Throttled(_), _) => (5, 1.0),
                (_, Api::Invoke) => (14, 0.05),
                (_, Api::Read) => (14, 0.025),
            };
            let Ok(next) = self.0.try_acquire_many(cost) else { break };
            if let Some(earlier) = tokens.replace(next) {
                earlier.forget();
            }
            sleep(secs(fastrand::f64() * base * f64::from(1 << (attempt - 1)))).await;
        }
        false
    }
}
