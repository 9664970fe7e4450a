//! Worlds that each break one assumption which a limiter or a breaker might make.

use sideline::Throttle;

use super::{Answer, Api, Service, Traffic, World};

const INVOKES: Traffic = Traffic {
    starts: 0.0,
    at_once: 0,
    per_second: 0.0,
    lasts: 30.0,
    median: 0.2,
    sigma: 0.5,
    timeout: Some(3.0),
    is_rival: false,
};
const READS: Traffic = Traffic { median: 0.005, ..INVOKES };

const TABLE: Service = Service::HEALTHY;
const FUNCTION: Service = Service { label: Throttle::Concurrency, ..Service::HEALTHY };
const FULL: Answer = Answer::Throttled(Throttle::Concurrency);
const TOO_FAST: Answer = Answer::Throttled(Throttle::Rate);

pub fn named(seed: u64) -> Vec<(&'static str, World)> {
    let world = |api, traffic: &[Traffic], service| World {
        seed,
        api,
        clients: 1,
        traffic: traffic.to_vec(),
        service,
    };
    let invokes = |traffic: &[Traffic], service| world(Api::Invoke, traffic, service);
    let reads = |per_second, service| world(Api::Read, &[Traffic { per_second, ..READS }], service);
    let fan_out = |timeout, service| {
        world(Api::Read, &[Traffic { at_once: 500, timeout: Some(timeout), ..READS }], service)
    };
    let steady = |per_second| Traffic { per_second, ..INVOKES };
    let fifty_slots = Service { slots: Some((50, FULL)), ..FUNCTION };
    vec![
        ("10% of invokes throttled", invokes(&[steady(200.0)], Service { noise: 0.1, ..FUNCTION })),
        ("2% of reads throttled", reads(300.0, Service { noise: 0.02, ..TABLE })),
        ("3 hot keys", reads(300.0, Service { hot_keys: 3, ..TABLE })),
        (
            "500 reads, the first throttled",
            fan_out(1.0, Service { streak: Some((0.0, 1, TOO_FAST)), ..TABLE }),
        ),
        (
            "a throttle, then 500 invokes",
            invokes(
                &[
                    Traffic { at_once: 1, median: 0.05, ..INVOKES },
                    Traffic { starts: 0.5, at_once: 500, median: 0.05, ..INVOKES },
                ],
                Service { streak: Some((0.0, 1, FULL)), ..FUNCTION },
            ),
        ),
        ("500 reads on a new guard", fan_out(3.0, TABLE)),
        (
            "1,000 invokes in 250 ms",
            invokes(
                &[Traffic {
                    at_once: 1000,
                    median: 0.1,
                    sigma: 0.0,
                    timeout: Some(0.25),
                    ..INVOKES
                }],
                FUNCTION,
            ),
        ),
        (
            "a rival",
            invokes(
                &[steady(100.0), Traffic { is_rival: true, ..steady(200.0) }],
                fifty_slots.clone(),
            ),
        ),
        ("20 clients overload it", World { clients: 20, ..invokes(&[steady(441.0)], fifty_slots) }),
        ("10 dead keys", reads(200.0, Service { dead_keys: 10, ..TABLE })),
        ("40 dead keys", reads(200.0, Service { dead_keys: 40, ..TABLE })),
        ("30% of reads fail", reads(200.0, Service { flaky: 0.3, ..TABLE })),
        ("blips", reads(200.0, Service { blips: Some((5.0, 0.05, Answer::Fault)), ..TABLE })),
        (
            "16 stale connections",
            reads(20.0, Service { streak: Some((10.0, 16, Answer::Reset)), ..TABLE }),
        ),
        (
            "short calls among long ones",
            invokes(
                &[
                    Traffic { median: 2.5, sigma: 0.0, timeout: None, ..steady(20.0) },
                    Traffic {
                        starts: 10.0,
                        lasts: 20.0,
                        median: 0.01,
                        timeout: Some(0.5),
                        ..steady(0.5)
                    },
                ],
                FUNCTION,
            ),
        ),
    ]
}

/// A server that does 20 calls at once gets `load` times what it can do, with a timeout of 1 s.
pub fn brown_out(seed: u64, median: f64, load: f64) -> World {
    let capacity = 20.0 / (median * (INVOKES.sigma.powi(2) / 2.0).exp());
    let traffic = Traffic { per_second: load * capacity, median, timeout: Some(1.0), ..INVOKES };
    let service = Service { workers: Some(20), ..FUNCTION };
    World { seed, api: Api::Invoke, clients: 1, traffic: vec![traffic], service }
}

/// A server with no limit, whose calls go from 20 ms to `slowdown` times that, with a timeout of 1 s.
pub fn slow_but_healthy(seed: u64, slowdown: f64) -> World {
    let traffic = Traffic { per_second: 200.0, median: 0.02, timeout: Some(1.0), ..INVOKES };
    let service = Service { slows: Some((10.0, slowdown)), ..FUNCTION };
    World { seed, api: Api::Invoke, clients: 1, traffic: vec![traffic], service }
}

/// The same server gets 300 calls at once each second, with a timeout of 500 ms.
pub fn slow_bursts(seed: u64, slowdown: f64) -> World {
    let burst = Traffic { at_once: 300, median: 0.02, sigma: 1.0, timeout: Some(0.5), ..INVOKES };
    let traffic = (0..30).map(|second| Traffic { starts: second.into(), ..burst }).collect();
    World { traffic, ..slow_but_healthy(seed, slowdown) }
}

/// 2,000 calls at once, to a proxy that lets 50 through and answers the rest with a bare 503.
pub fn shedding_proxy(seed: u64) -> World {
    let traffic = Traffic { at_once: 2000, timeout: None, ..INVOKES };
    let service = Service { slots: Some((50, Answer::Fault)), ..FUNCTION };
    World { seed, api: Api::Invoke, clients: 1, traffic: vec![traffic], service }
}

/// A burst of calls of 1 s on so many `slots`, where a round trip takes from 15 to 45 ms.
pub fn uneven_network(seed: u64, slots: usize) -> World {
    let traffic = Traffic { at_once: 20 * slots, median: 1.0, timeout: None, ..INVOKES };
    let service =
        Service { slots: Some((slots, FULL)), round_trip: 0.015, jitter: 0.015, ..FUNCTION };
    World { seed, api: Api::Invoke, clients: 1, traffic: vec![traffic], service }
}
