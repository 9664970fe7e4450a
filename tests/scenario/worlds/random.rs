//! Worlds drawn at random, so that there is no list to tune to.

use std::ops::Range;

use fastrand::Rng;
use sideline::Throttle;

use super::{Answer, Api, Service, Traffic, World};

/// A draw whose logarithm is even.
fn spread(rng: &mut Rng, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(rng.f64())
}

fn sometimes(rng: &mut Rng, chance: f64, range: Range<f64>) -> Option<f64> {
    let value = spread(rng, range);
    (rng.f64() < chance).then_some(value)
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn random(seed: u64) -> World {
    let rng = &mut Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let api = one_of(rng, &[Api::Invoke, Api::Read]);
    let (median, label) = match api {
        Api::Invoke => {
            (spread(rng, 0.02..3.0), one_of(rng, &[Throttle::Concurrency, Throttle::Account]))
        }
        Api::Read => (spread(rng, 0.002..0.05), Throttle::Rate),
    };
    let per_second = spread(rng, 10.0..500.0);
    // Long enough that chance moves the count of completions by well under 2%.
    let lasts = (5000.0 / per_second).max(20.0).max(15.0 * median);
    let timeout = sometimes(rng, 0.85, 0.25..30.0).map(|time| time.max(3.0 * median));
    let steady = Traffic {
        starts: 0.0,
        at_once: 0,
        per_second,
        lasts,
        median,
        sigma: one_of(rng, &[0.0, 0.5, 0.5, 1.0]),
        timeout,
        is_rival: false,
    };
    let mut traffic = vec![steady];
    if let Some(calls) = sometimes(rng, 0.25, 50.0..2000.0) {
        let starts = one_of(rng, &[0.0, lasts / 2.0]);
        traffic.push(Traffic { starts, at_once: calls as usize, per_second: 0.0, ..steady });
    }

    let mut service = Service { round_trip: spread(rng, 0.002..0.04), label, ..Service::HEALTHY };
    if let Some(load) = sometimes(rng, 0.5, 0.5..4.0) {
        let rival = sometimes(rng, 0.4, 0.2..4.0).unwrap_or(0.0) * per_second;
        traffic.push(Traffic { per_second: rival, is_rival: true, ..steady });
        let capacity = (per_second + rival) / load;
        let mean = median * (steady.sigma.powi(2) / 2.0).exp();
        match api {
            Api::Invoke => {
                service.slots = Some(((capacity * mean).ceil() as usize, Answer::Throttled(label)));
            }
            Api::Read => service.rate = Some(capacity),
        }
    }
    service.noise = sometimes(rng, 0.3, 0.003..0.4).unwrap_or(0.0);
    service.flaky = sometimes(rng, 0.25, 0.003..0.5).unwrap_or(0.0);
    service.hot_keys = sometimes(rng, 0.2, 1.0..30.0).unwrap_or(0.0) as u8;
    service.dead_keys = sometimes(rng, 0.2, 1.0..60.0).unwrap_or(0.0) as u8;
    let blip = one_of(rng, &[Answer::Fault, Answer::Throttled(label)]);
    let period = spread(rng, 3.0..15.0);
    service.blips = sometimes(rng, 0.2, 0.02..0.9).map(|lasts| (period, lasts, blip));
    service.streak =
        sometimes(rng, 0.1, 2.0..32.0).map(|resets| (lasts / 4.0, resets as u32, Answer::Reset));
    service.slows = sometimes(rng, 0.1, 1.5..8.0).map(|slowdown| (lasts / 3.0, slowdown));
    service.outage =
        sometimes(rng, 0.1, 1.0..lasts / 2.0).map(|out| lasts / 4.0..lasts / 4.0 + out);
    World { seed, api, clients: one_of(rng, &[1, 1, 1, 3, 10, 20]), traffic, service }
}

/// The same service and rival, where the calls are one burst on new guards and nothing else.
pub fn random_burst(seed: u64) -> World {
    let mut world = random(seed);
    let at_once = spread(&mut Rng::with_seed(seed), 300.0..2000.0) as usize;
    let burst = Traffic { starts: 1.0, at_once, per_second: 0.0, ..world.traffic[0] };
    let rivals = world.traffic.iter().filter(|traffic| traffic.is_rival);
    world.traffic = rivals.map(|rival| Traffic { lasts: 10.0, ..*rival }).chain([burst]).collect();
    world.service.outage = None;
    world
}
