//! A concurrency limit for targets that slow down and never throttle.
//!
//! An overloaded target queues its work, so even its quickest answers get slower in step with the
//! calls in flight. A mix of short and long calls, a heavy tail and a target that is simply slow all
//! leave the quickest answer where it is. The limit ends when lowering it does not make answers
//! quicker, or when it is no longer reached.

use std::time::{Duration, Instant};

use super::EVIDENCE_TTL;
use super::latency::SAMPLES;

/// The limit aims for quickest answers of this multiple of their usual time. Less would mistake
/// chance for a queue, and could leave the target idle.
const TARGET_SLOWDOWN: f64 = 3.0;

/// A change by this factor between two rounds is more than chance.
const NOISE_FACTOR: f64 = 1.4;

/// One attempt that succeeded or timed out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub sent_at: Instant,
    /// Its place in the order of sending.
    pub position: u64,
    pub took: Duration,
    /// When it would have timed out.
    pub cutoff: Option<Instant>,
    /// The attempts in flight when it was sent, itself included.
    pub load: u32,
    pub timed_out: bool,
}

/// A summary of consecutive samples: the quickest answer, and the attempts in flight.
#[derive(Clone, Copy, Debug)]
struct Round {
    /// Seconds.
    quickest: f64,
    /// The mean over the samples.
    load: f64,
}

impl Round {
    const EMPTY: Self = Self { quickest: f64::INFINITY, load: 0.0 };

    /// Whether answers have slowed about as much as the load has grown.
    fn has_slowed_with_load(self, earlier: Self) -> bool {
        let expected = self.load / earlier.load / NOISE_FACTOR.sqrt();
        self.quickest / earlier.quickest >= expected.max(NOISE_FACTOR.sqrt())
    }

    /// Whether a success is too quick for the queue that this round seemed to show.
    fn is_refuted_by(self, took: f64, load: f64) -> bool {
        load >= self.load && took * NOISE_FACTOR.powi(2) < self.quickest * load / self.load
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Clear,
    /// Answers have been slow since this round.
    Slow(Round),
    /// They had slowed further with the load by this round. The load may grow no more while the
    /// calls in flight show whether that goes on.
    Capped {
        round: Round,
        slots: f64,
    },
    Limited(ActiveLimit),
}

#[derive(Clone, Copy, Debug)]
struct ActiveLimit {
    slots: f64,
    /// The round that set it.
    round: Round,
    /// Only attempts that were sent from then on show its effect.
    since: Instant,
    step: Step,
}

/// How a limit came to be what it is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// The attempts that were in flight then can still refute it.
    Started,
    Adjusted,
    Halved,
}

#[derive(Debug)]
pub(crate) struct Congestion {
    /// The round under way. Its `load` is the sum over its samples, until the round ends.
    round: Round,
    samples: u32,
    /// The least load among its samples.
    least_load: f64,
    /// Timeouts of attempts that were sent after every attempt that has succeeded.
    timeouts_in_a_row: u32,
    last_success: u64,
    /// Whether successes have been slow too. Timeouts that come with no warning are an outage.
    has_slowed: bool,
    /// The quickest answer with no queue, and the load in the last round that had none.
    usual: Round,
    last_round_at: Instant,
    state: State,
}

impl Congestion {
    pub fn new(now: Instant) -> Self {
        Self {
            round: Round::EMPTY,
            samples: 0,
            least_load: f64::INFINITY,
            timeouts_in_a_row: 0,
            last_success: 0,
            has_slowed: false,
            usual: Round::EMPTY,
            last_round_at: now,
            state: State::Clear,
        }
    }

    #[inline]
    pub fn slots(&self) -> Option<u32> {
        match &self.state {
            State::Clear | State::Slow(_) => None,
            State::Capped { slots, .. } | State::Limited(ActiveLimit { slots, .. }) => {
                Some((*slots as u32).saturating_add(1))
            }
        }
    }

    /// Drops a limit that has not been tested for a long time.
    pub fn expire(&mut self, now: Instant) {
        if now - self.last_round_at > EVIDENCE_TTL {
            self.state = State::Clear;
        }
    }

    /// `in_flight` is the present number.
    #[inline]
    pub fn on_sample(&mut self, sample: Sample, in_flight: u32) {
        let took = sample.took.as_secs_f64();
        let load = f64::from(sample.load);
        let refutes = |round: Round| !sample.timed_out && round.is_refuted_by(took, load);
        match self.state {
            State::Capped { round, slots }
                if refutes(round) || f64::from(in_flight) < slots / NOISE_FACTOR =>
            {
                self.state = State::Clear;
            }
            State::Limited(limit) if sample.sent_at < limit.since => {
                if limit.step == Step::Started && refutes(limit.round) {
                    self.state = State::Clear;
                }
                return;
            }
            _ => {}
        }
        // The caller allowed it less than the usual time.
        if sample.timed_out && took < NOISE_FACTOR * self.usual.quickest {
            return;
        }
        if !sample.timed_out {
            self.timeouts_in_a_row = 0;
            self.last_success = self.last_success.max(sample.position);
        } else if sample.position > self.last_success {
            self.timeouts_in_a_row = self.timeouts_in_a_row.saturating_add(1);
        }
        self.round.quickest = self.round.quickest.min(took);
        self.round.load += load;
        self.least_load = self.least_load.min(load);
        self.samples += 1;
        // A round covers a quarter of the calls in flight, so that the load can change between two.
        if self.samples >= SAMPLES.max(sample.load / 4) {
            self.end_round(sample, in_flight);
        }
    }

    #[inline(never)]
    fn end_round(&mut self, last: Sample, in_flight: u32) {
        let now = last.sent_at + last.took;
        let allowed = last.cutoff.map(|at| (at - last.sent_at).as_secs_f64());
        let round = Round {
            // Timers tick in milliseconds, and a shorter time says nothing of a queue.
            quickest: self.round.quickest.max(1e-3),
            load: self.round.load / f64::from(self.samples),
        };
        // A queue answers in order. The calls of a burst that run side by side end in any order, and
        // each round of them is slower than the last.
        let is_in_order = self.least_load >= round.load / 2.0;
        self.round = Round::EMPTY;
        self.least_load = f64::INFINITY;
        self.samples = 0;
        self.update_usual(round, now);
        if self.timeouts_in_a_row < SAMPLES {
            self.has_slowed = round.quickest >= NOISE_FACTOR.powi(2) * self.usual.quickest;
        }
        let most_timeouts = if self.slots().is_some() { SAMPLES } else { 3 * SAMPLES };
        self.state = match self.state {
            State::Limited(limit) => self.adjust(limit, round, allowed, now),
            // The load goes back to the last that was served well. That was a mistake if any of the
            // attempts now in flight succeeds.
            _ if self.has_slowed
                && in_flight >= SAMPLES
                && self.timeouts_in_a_row >= most_timeouts =>
            {
                let all_timed_out =
                    Round { quickest: f64::INFINITY, load: round.load / NOISE_FACTOR };
                limited(
                    self.usual.load.max(SAMPLES.into()).min(round.load / 2.0),
                    all_timed_out,
                    Step::Started,
                    now,
                )
            }
            _ if !self.has_slowed || in_flight < SAMPLES => {
                self.usual.load = round.load;
                State::Clear
            }
            _ if !is_in_order => State::Clear,
            _ => self.detect_queueing(round, in_flight.into(), allowed, now),
        };
    }

    /// The usual time falls quickly, and rises too slowly to follow a growing queue.
    fn update_usual(&mut self, round: Round, now: Instant) {
        if self.slots().is_none() {
            self.usual.quickest *=
                1.0 + (now - self.last_round_at).div_duration_f64(EVIDENCE_TTL).min(1.0);
        }
        self.last_round_at = now;
        if self.usual.quickest > round.quickest {
            let from = self.usual.quickest.min(NOISE_FACTOR * round.quickest);
            self.usual.quickest = from.midpoint(round.quickest);
        }
    }

    /// Looks for a queue while there is no limit.
    fn detect_queueing(
        &mut self,
        round: Round,
        in_flight: f64,
        allowed: Option<f64>,
        now: Instant,
    ) -> State {
        match self.state {
            State::Slow(earlier) if round.load < earlier.load => State::Slow(round),
            State::Slow(earlier) if round.load < NOISE_FACTOR * earlier.load => self.state,
            State::Slow(earlier) if round.has_slowed_with_load(earlier) => {
                // A queue costs nothing while calls that are sent now will be done in good time.
                let expected = round.quickest * in_flight / round.load;
                match allowed {
                    Some(allowed) if expected < allowed / TARGET_SLOWDOWN => State::Slow(round),
                    _ => State::Capped { round, slots: in_flight },
                }
            }
            State::Capped { round: earlier, slots }
                if round.load < (NOISE_FACTOR * earlier.load).min(slots - 1.0) =>
            {
                self.state
            }
            State::Capped { round: earlier, .. } if round.has_slowed_with_load(earlier) => limited(
                round.load * self.headroom(round, allowed).clamp(0.5, 1.0),
                round,
                Step::Started,
                now,
            ),
            _ => State::Slow(round),
        }
    }

    /// Moves the limit toward the aim, or ends it.
    fn adjust(
        &mut self,
        limit: ActiveLimit,
        round: Round,
        allowed: Option<f64>,
        now: Instant,
    ) -> State {
        let headroom = self.headroom(round, allowed);
        if round.load < limit.slots / TARGET_SLOWDOWN {
            State::Clear
        } else if self.timeouts_in_a_row >= SAMPLES {
            // The target is still working off calls that have timed out.
            limited(
                limit.slots.min(self.usual.load.max(limit.slots / 2.0)),
                round,
                Step::Adjusted,
                now,
            )
        } else if headroom * NOISE_FACTOR >= 1.0 {
            limited(limit.slots * headroom.sqrt(), round, Step::Adjusted, now)
        } else if limit.step == Step::Halved && round.quickest * NOISE_FACTOR > limit.round.quickest
        {
            self.usual.quickest = round.quickest;
            State::Clear
        } else {
            limited(limit.slots / 2.0, round, Step::Halved, now)
        }
    }

    /// By what factor answers may still slow down. The slower ones need half of the time allowed.
    fn headroom(&self, round: Round, allowed: Option<f64>) -> f64 {
        let usual = self.usual.quickest;
        let aim = allowed.map_or(f64::INFINITY, |time| time / 2.0);
        aim.clamp(NOISE_FACTOR.powi(2) * usual, TARGET_SLOWDOWN * usual) / round.quickest
    }
}

fn limited(slots: f64, round: Round, step: Step, now: Instant) -> State {
    State::Limited(ActiveLimit { slots, round, since: now, step })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays rounds in which the load grows to 500 if it may, and returns the limit.
    fn settle(
        congestion: &mut Congestion,
        now: &mut Instant,
        millis: fn(u32) -> u32,
    ) -> Option<u32> {
        let mut load = 10;
        for _ in 0..5000 {
            load = congestion.slots().unwrap_or(500).min(load + 1);
            let took = Duration::from_millis(millis(load).into());
            let sample =
                Sample { sent_at: *now, position: 0, took, cutoff: None, load, timed_out: false };
            congestion.on_sample(sample, load + load / 2);
            *now += took / load;
        }
        congestion.slots()
    }

    /// A target that does 20 calls of 100 ms at once.
    fn queueing(load: u32) -> u32 {
        100 * load.max(20) / 20
    }

    #[test]
    fn a_target_that_queues_is_held_to_a_few_times_what_it_does_at_once() {
        let mut now = Instant::now();
        let slots = settle(&mut Congestion::new(now), &mut now, queueing).unwrap();
        assert!((40..=90).contains(&slots), "{slots}");
    }

    #[test]
    fn a_target_that_is_slow_at_any_load_is_not_limited_or_no_longer() {
        let mut now = Instant::now();
        let mut congestion = Congestion::new(now);
        for (millis, is_limited) in
            [(queueing as fn(_) -> _, true), (|_| 2000, false), (|_| 9000, false)]
        {
            assert_eq!(settle(&mut congestion, &mut now, millis).is_some(), is_limited);
        }
    }
}
