//! What is asked of the function, and what the function can take. Times are in seconds.

use std::ops::Range;

use super::{log_normal, poisson};

const MEDIAN: f64 = 0.2;
const SIGMA: f64 = 0.5;

#[derive(Clone, Debug)]
pub struct Load {
    pub seed: u64,
    /// Each call's arrival and duration.
    pub calls: Vec<(f64, f64)>,
    pub limit: u32,
    /// A period with a lower limit.
    pub dip: Option<(Range<f64>, u32)>,
    /// A period in which every request gets a 500.
    pub outage: Option<Range<f64>>,
    pub clients: usize,
    pub deadline: Option<f64>,
    pub round_trip: f64,
    pub cold_start: f64,
}

impl Load {
    /// `calls` at once, with log-normal durations.
    pub fn at_once(seed: u64, calls: usize, limit: u32, median: f64, sigma: f64) -> Self {
        Self::new(seed, vec![0.0; calls], limit, median, sigma)
    }

    /// Poisson arrivals at `load` times the capacity, with log-normal durations.
    pub fn steady(seed: u64, load: f64, seconds: f64, limit: u32, median: f64, sigma: f64) -> Self {
        let capacity = f64::from(limit) / (median * (sigma * sigma / 2.0).exp());
        let arrivals = poisson(&mut fastrand::Rng::with_seed(!seed), load * capacity, seconds);
        Self::new(seed, arrivals, limit, median, sigma)
    }

    pub fn burst(seed: u64) -> Self {
        Self::at_once(seed, 2000, 50, MEDIAN, SIGMA)
    }

    pub fn fleet(seed: u64) -> Self {
        Self { clients: 20, ..Self::burst(seed) }
    }

    pub fn roomy(seed: u64) -> Self {
        Self::at_once(seed, 500, 1000, 30.0, 0.0)
    }

    pub fn shift(seed: u64) -> Self {
        Self { dip: Some((10.0..30.0, 20)), ..Self::at_once(seed, 14_000, 100, MEDIAN, SIGMA) }
    }

    pub fn rate(seed: u64) -> Self {
        Self::at_once(seed, 3000, 10, 0.02, 0.0)
    }

    pub fn overload(seed: u64) -> Self {
        Self { deadline: Some(3.0), ..Self::steady(seed, 2.0, 60.0, 50, MEDIAN, SIGMA) }
    }

    pub fn outage(seed: u64) -> Self {
        let arrivals = poisson(&mut fastrand::Rng::with_seed(!seed), 100.0, 60.0);
        Self { outage: Some(10.0..40.0), ..Self::new(seed, arrivals, 50, MEDIAN, SIGMA) }
    }

    /// How long the work takes with every slot busy.
    pub fn time_with_every_slot_busy(&self) -> f64 {
        let work: f64 = self.calls.iter().map(|(_, duration)| duration).sum();
        let lost =
            |(dip, low): &(Range<f64>, u32)| (dip.end - dip.start) * f64::from(self.limit - low);
        (work + self.dip.as_ref().map_or(0.0, lost)) / f64::from(self.limit)
    }

    fn new(seed: u64, arrivals: Vec<f64>, limit: u32, median: f64, sigma: f64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Whole milliseconds, as the timers have it.
        let mut duration = || (log_normal(&mut rng, median, sigma).min(1800.0) * 1e3).round() / 1e3;
        let calls = arrivals.into_iter().map(|at| (at, duration())).collect();
        let dip = None;
        let outage = None;
        let deadline = None;
        Self {
            seed,
            calls,
            limit,
            dip,
            outage,
            clients: 1,
            deadline,
            round_trip: 0.005,
            cold_start: 0.0,
        }
    }
}
