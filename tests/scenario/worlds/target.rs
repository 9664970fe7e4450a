//! What "never worse than the plain SDK" means, in numbers.

use std::fmt;

use super::{Api, Model, Played, World};

/// After an outage, calls may be refused for this many seconds.
const RECOVERY: f64 = 3.0;

/// In the *outage* scenario, 2% of the plain SDK's requests are so many a second for 30 s. A guard
/// needs as many to watch a shorter outage, or one that the SDK sends less to.
const PROBES: f64 = 2.0;

/// A guard's first burst of invokes may lose this many seconds to the ramp.
const RAMP: f64 = 0.15;

/// From this multiple of the plain SDK's completions on, a longer median is no fault.
const CLEARLY_MORE: f64 = 1.05;

/// One world, played both ways.
#[derive(Debug)]
pub struct Comparison {
    pub world: World,
    pub guarded: Played,
    pub plain: Played,
}

impl Comparison {
    /// Beside the SDK's retry rules, with no SDK client in between.
    pub fn of_models(world: World) -> Self {
        Self { guarded: Model::Guarded.play(&world), plain: Model::Plain.play(&world), world }
    }

    /// The guards' completions, over the plain SDK's. Calls that only the plain SDK completes are
    /// left out if they arrive in an outage, or while a guard may recover from it.
    pub fn completions(&self) -> f64 {
        let excused = self.world.service.outage.as_ref().map_or(0.0, |outage| {
            let period = outage.start..outage.end + RECOVERY;
            (self.plain.done_in(&period) - self.guarded.done_in(&period)).max(0.0)
        });
        self.guarded.done() / (self.plain.done() - excused)
    }

    /// The guards' requests for each completed call, over the plain SDK's.
    pub fn requests(&self) -> f64 {
        self.guarded.requests_per_done() / self.plain.requests_per_done()
    }

    /// Which of the targets is missed, if any.
    pub fn miss(&self) -> Option<&'static str> {
        let has_burst = self.world.traffic.iter().any(|traffic| traffic.at_once > 1);
        let ramp = if has_burst && self.world.api == Api::Invoke { RAMP } else { 0.0 };
        let is_slower = self.guarded.median() > 1.2 * self.plain.median() + 0.03 + ramp;
        let outage = self.world.service.outage.as_ref().map_or(0.0, |out| out.end - out.start);
        let probes = PROBES * outage.max(30.0) * self.world.clients as f64;
        let most_in_outage = probes.max(0.02 * self.plain.requests_in_outage as f64);
        if self.completions() < 0.98 {
            Some("completions")
        } else if is_slower && self.completions() < CLEARLY_MORE {
            Some("median")
        } else if self.requests() > 1.25 {
            Some("requests")
        } else if self.guarded.requests_in_outage as f64 > most_in_outage {
            Some("requests in the outage")
        } else {
            None
        }
    }
}

/// Cells of a Markdown table: the share done, the median and the requests for each call done.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { guarded, plain, .. } = self;
        write!(f, "{:.1}% | {:.1}% | ", 100.0 * plain.share_done(), 100.0 * guarded.share_done())?;
        write!(f, "{:.0} | {:.0} | ", 1e3 * plain.median(), 1e3 * guarded.median())?;
        write!(f, "{:.2} | {:.2}", plain.requests_per_done(), guarded.requests_per_done())
    }
}
