//! The retry rules of the SDK's standard mode, as of behaviour version 2026-11-10. They run
//! hundreds of times faster than the SDK.
//! A test checks them against the real clients.

use std::sync::{Arc, Mutex};

use tokio::time::sleep;

use super::service::{Answer, Running};
use super::{Api, Call, secs};

const QUOTA: u32 = 500;

/// One client.
#[derive(Clone, Debug)]
pub struct Sdk(Arc<Mutex<Quota>>);

#[derive(Debug)]
struct Quota {
    tokens: u32,
    /// The tokens of the client's latest retry. Any success returns them, and the next retry loses them.
    held: Option<u32>,
}

pub fn max_attempts(api: Api) -> u32 {
    match api {
        Api::Invoke => 3,
        Api::Read => 4,
    }
}

impl Sdk {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Quota { tokens: QUOTA, held: None })))
    }

    pub async fn call(&self, service: &Running, api: Api, call: Call) -> bool {
        for attempt in 1..=max_attempts(api) {
            let (cost, base) = match (service.request(call).await, api) {
                (Answer::Done, _) => {
                    self.0.lock().unwrap().on_success();
                    return true;
                }
                (Answer::Throttled(_), _) => (5, 1.0),
                (_, Api::Invoke) => (14, 0.05),
                (_, Api::Read) => (14, 0.025),
            };
            if attempt == max_attempts(api) || !self.0.lock().unwrap().pay(cost) {
                break;
            }
            sleep(secs(fastrand::f64() * base * f64::from(1 << (attempt - 1)))).await;
        }
        false
    }
}

impl Quota {
    fn on_success(&mut self) {
        self.tokens = QUOTA.min(self.tokens + self.held.take().unwrap_or(1));
    }

    fn pay(&mut self, cost: u32) -> bool {
        let Some(left) = self.tokens.checked_sub(cost) else { return false };
        self.tokens = left;
        self.held = Some(cost);
        true
    }
}
