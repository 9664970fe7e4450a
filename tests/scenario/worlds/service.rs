//! The service that a world's calls go to. It finishes work whose caller has left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use sideline::Throttle;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Call, secs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Done,
    Throttled(Throttle),
    /// A 500 or a bare 503.
    Fault,
    /// The connection was reset.
    Reset,
}

/// Times are in seconds.
#[derive(Clone, Debug)]
pub struct Service {
    pub round_trip: f64,
    /// Each way takes up to this much longer, at random, so requests overtake each other.
    pub jitter: f64,
    /// How many calls run at once, and the answer to any more.
    pub slots: Option<(usize, Answer)>,
    /// How many calls run at once. The rest wait in order of arrival.
    pub workers: Option<usize>,
    /// Calls a second, with a second's worth of burst.
    pub rate: Option<f64>,
    /// How throttles are labelled that have nothing to do with the load.
    pub label: Throttle,
    /// The share of requests that are throttled at random.
    pub noise: f64,
    /// The share of requests that get a 500 at random.
    pub flaky: f64,
    /// How many keys are always throttled.
    pub hot_keys: u8,
    /// How many keys always get a 500.
    pub dead_keys: u8,
    /// In every period of this length, for this long at its end, every request gets this answer.
    pub blips: Option<(f64, f64, Answer)>,
    /// Every request gets a 500.
    pub outage: Option<Range<f64>>,
    /// From this time on, so many requests in a row get this answer.
    pub streak: Option<(f64, u32, Answer)>,
    /// From this time on, work takes so many times as long.
    pub slows: Option<(f64, f64)>,
}

impl Service {
    pub const HEALTHY: Self = Self {
        round_trip: 0.005,
        jitter: 0.0,
        slots: None,
        workers: None,
        rate: None,
        label: Throttle::Rate,
        noise: 0.0,
        flaky: 0.0,
        hot_keys: 0,
        dead_keys: 0,
        blips: None,
        outage: None,
        streak: None,
        slows: None,
    };

    /// The answer that a request gets whatever the load is. `chance` is in `0.0..1.0`.
    fn trouble(&self, key: u8, time: f64, chance: f64) -> Option<Answer> {
        let blip = self.blips.filter(|(period, lasts, _)| time % period >= period - lasts);
        if self.is_out(time) {
            Some(Answer::Fault)
        } else if let Some((.., answer)) = blip {
            Some(answer)
        } else if key >= 100 - self.dead_keys || chance >= 1.0 - self.flaky {
            Some(Answer::Fault)
        } else if key < self.hot_keys || chance < self.noise {
            Some(Answer::Throttled(self.label))
        } else {
            None
        }
    }

    pub fn is_out(&self, time: f64) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.contains(&time))
    }
}

#[derive(Debug)]
pub struct Running {
    service: Service,
    start: Instant,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// When each busy slot or worker comes free.
    ends: BinaryHeap<Reverse<Instant>>,
    tokens: f64,
    refilled: f64,
    streak: u32,
    rng: fastrand::Rng,
    requests: u64,
    requests_in_outage: u64,
}

impl Running {
    pub fn new(service: Service, seed: u64) -> Self {
        let state = State {
            ends: BinaryHeap::new(),
            tokens: service.rate.unwrap_or_default(),
            refilled: 0.0,
            streak: 0,
            rng: fastrand::Rng::with_seed(!seed),
            requests: 0,
            requests_in_outage: 0,
        };
        Self { service, start: Instant::now(), state: Mutex::new(state) }
    }

    /// The requests of the judged calls, and those among them that met the outage.
    pub fn requests(&self) -> (u64, u64) {
        let state = self.state.lock().unwrap();
        (state.requests, state.requests_in_outage)
    }

    pub async fn request(&self, call: Call) -> Answer {
        let round_trip = (self.service.round_trip * 1e3).round() as u64;
        let outward = Duration::from_millis(round_trip / 2);
        sleep(outward + self.jitter()).await;
        let (answer, ends) = self.serve(call, Instant::now());
        sleep_until(ends + Duration::from_millis(round_trip) - outward + self.jitter()).await;
        answer
    }

    fn jitter(&self) -> Duration {
        let most = (self.service.jitter * 1e3).round() as u64;
        Duration::from_millis(if most == 0 {
            0
        } else {
            self.state.lock().unwrap().rng.u64(..=most)
        })
    }

    fn serve(&self, call: Call, now: Instant) -> (Answer, Instant) {
        let service = &self.service;
        let state = &mut *self.state.lock().unwrap();
        let time = (now - self.start).as_secs_f64();
        if !call.is_rival {
            state.requests += 1;
            state.requests_in_outage += u64::from(service.is_out(time));
        }
        if let Some((from, length, answer)) = service.streak
            && time >= from
            && state.streak < length
        {
            state.streak += 1;
            return (answer, now);
        }
        if let Some(answer) = service.trouble(call.key, time, state.rng.f64()) {
            return (answer, now);
        }
        while state.ends.peek().is_some_and(|Reverse(end)| *end <= now) {
            state.ends.pop();
        }
        if let Some((slots, answer)) = service.slots
            && state.ends.len() >= slots
        {
            return (answer, now);
        }
        if let Some(rate) = service.rate {
            state.tokens = rate.min(state.tokens + (time - state.refilled) * rate);
            state.refilled = time;
            if state.tokens < 1.0 {
                return (Answer::Throttled(Throttle::Rate), now);
            }
            state.tokens -= 1.0;
        }
        let begins = match service.workers {
            Some(workers) if state.ends.len() >= workers => state.ends.pop().unwrap().0,
            _ => now,
        };
        let slowdown = service.slows.filter(|(from, _)| time >= *from).map_or(1.0, |(_, by)| by);
        let ends = begins + secs(call.runs * slowdown);
        state.ends.push(Reverse(ends));
        (Answer::Done, ends)
    }
}
