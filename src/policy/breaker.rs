//! The circuit breaker.
//!
//! Failures come back sooner than successes, so a breaker that counts only finished calls trips on
//! the few bad calls of a large, slow, healthy burst. This one weighs its evidence against the
//! number of calls still in flight.

use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::{after, before};

/// The share of calls that must go wrong before failures on the input alone open the breaker.
const NEARLY_ALL: f64 = 0.9;

/// A share below this is left as it is. It would sink into the subnormal numbers, which are slow.
const NOTHING: f64 = 1e-12;

/// Failed probes stretch the cool-down to this multiple of its setting.
const LONGEST_COOL_DOWN: u32 = 4;

/// A probe after a lull is given at least this long, which is a Lambda function's default timeout.
const SHORTEST_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    pub faults_in_a_row: u32,
    pub ratio: f64,
    /// Roughly how many recent calls the ratio covers.
    pub window: u32,
    pub cool_down: Duration,
}

impl Thresholds {
    fn longest_cool_down(self) -> Duration {
        self.cool_down.saturating_mul(LONGEST_COOL_DOWN)
    }
}

/// What went wrong with an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Harm {
    /// The target is at fault.
    Fault,
    /// The target ran and failed, which may be the input's doing.
    Failure,
}

/// The period, between two changes of state, in which an attempt was let through.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Generation(u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Opened(Duration),
    Reopened(Duration),
    Closed,
}

#[derive(Debug)]
enum State {
    /// The shares are moving averages that start at zero, which gives them a minimum volume.
    Closed { run: u32, fault_share: f64, harm_share: f64 },
    /// One probe may go at `next_probe`. After a lull, other calls may wait until `grace`.
    Open { next_probe: Instant, grace: Option<Instant>, cool_down: Duration, failed_probes: u32 },
}

const CLOSED: State = State::Closed { run: 0, fault_share: 0.0, harm_share: 0.0 };

#[derive(Debug)]
pub(crate) struct Breaker {
    thresholds: Thresholds,
    state: State,
    generation: Generation,
}

impl Breaker {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, state: CLOSED, generation: Generation::default() }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed { .. })
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// When the next attempt may go, if not now.
    pub fn shut_until(&self, now: Instant) -> Option<Instant> {
        match self.state {
            State::Open { next_probe, .. } if now < next_probe => Some(next_probe),
            _ => None,
        }
    }

    /// When to come back, if a new call is to be refused rather than wait.
    pub fn refuses_until(&self, now: Instant) -> Option<Instant> {
        self.shut_until(now).filter(|_| self.grace().is_none_or(|end| end <= now))
    }

    /// Until when calls may wait for the first probe after a lull.
    pub fn grace(&self) -> Option<Instant> {
        let State::Open { grace, .. } = self.state else { return None };
        grace
    }

    /// An attempt goes. If it is a probe, the next waits for it for one cool-down, or for as long as
    /// a success `takes`. Otherwise a slow success would always be overtaken by a quick failure.
    pub fn on_send(&mut self, now: Instant, takes: impl FnOnce() -> Duration) -> Generation {
        if let State::Open { next_probe, grace, cool_down, .. } = &mut self.state {
            // After a lull the outage is old news, and no reason to turn away a whole burst.
            let was_idle = now - *next_probe > self.thresholds.longest_cool_down();
            *next_probe = after(now, takes().max(*cool_down));
            if was_idle {
                *grace = Some(after(now, SHORTEST_GRACE).max(*next_probe));
            }
        }
        self.generation
    }

    /// An attempt ended and says nothing about health. If it was a probe, another may go.
    pub fn on_no_evidence(&mut self, sent_in: Generation, now: Instant) {
        if let State::Open { next_probe, .. } = &mut self.state
            && sent_in == self.generation
        {
            *next_probe = now;
        }
    }

    #[inline]
    pub fn on_success(&mut self, sent_in: Generation, in_flight: u32) -> Option<Change> {
        if sent_in != self.generation {
            return None;
        }
        if let State::Closed { harm_share, .. } = self.state {
            if harm_share > NOTHING {
                self.record(None, in_flight);
            }
            return None;
        }
        self.enter(CLOSED);
        Some(Change::Closed)
    }

    pub fn on_harm(
        &mut self,
        sent_in: Generation,
        harm: Harm,
        in_flight: u32,
        now: Instant,
        roll: f64,
    ) -> Option<Change> {
        if sent_in != self.generation {
            return None;
        }
        if let State::Open { failed_probes, .. } = self.state {
            return Some(Change::Reopened(self.open(failed_probes.saturating_add(1), now, roll)));
        }
        self.record(Some(harm), in_flight).then(|| Change::Opened(self.open(0, now, roll)))
    }

    #[cfg(feature = "dynamodb")]
    pub fn close(&mut self) {
        self.enter(CLOSED);
    }

    /// Time passed that `now` does not show.
    pub fn on_thaw(&mut self, gap: Duration) {
        if let State::Open { next_probe, grace, .. } = &mut self.state {
            (*next_probe, *grace) = (before(*next_probe, gap), grace.map(|end| before(end, gap)));
        }
    }

    /// Adds one result to the evidence, and says whether it is now enough to open.
    fn record(&mut self, harm: Option<Harm>, in_flight: u32) -> bool {
        let State::Closed { run, fault_share, harm_share } = &mut self.state else { return false };
        let Thresholds { faults_in_a_row, ratio, window, .. } = self.thresholds;
        let fault = harm == Some(Harm::Fault);
        let weight = 1.0 / f64::from(window.max(in_flight.saturating_mul(2)));
        *run = if fault { run.saturating_add(1) } else { 0 };
        *fault_share += (f64::from(fault) - *fault_share) * weight;
        *harm_share += (f64::from(harm.is_some()) - *harm_share) * weight;
        *run >= faults_in_a_row.max(in_flight)
            || *fault_share >= ratio
            || *harm_share >= ratio.max(NEARLY_ALL)
    }

    fn open(&mut self, failed_probes: u32, now: Instant, roll: f64) -> Duration {
        let backoff =
            Backoff { base: self.thresholds.cool_down, cap: self.thresholds.longest_cool_down() };
        // Half is fixed, so that the target rests; half is jitter, so that a fleet probes apart.
        let cool_down = backoff.delay(failed_probes, 0.5 + roll / 2.0);
        self.enter(State::Open {
            next_probe: after(now, cool_down),
            grace: None,
            cool_down,
            failed_probes,
        });
        cool_down
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.generation.0 = self.generation.0.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    struct Rig {
        breaker: Breaker,
        now: Instant,
        in_flight: u32,
    }

    impl Rig {
        fn new() -> Self {
            let thresholds =
                Thresholds { faults_in_a_row: 5, ratio: 0.5, window: 50, cool_down: SECOND };
            Self { breaker: Breaker::new(thresholds), now: Instant::now(), in_flight: 0 }
        }

        fn half_open() -> Self {
            let mut rig = Self::new();
            rig.calls_to_open([Some(Harm::Fault)]);
            rig.now += SECOND;
            rig
        }

        fn send(&mut self) -> Generation {
            assert_eq!(self.breaker.shut_until(self.now), None);
            self.breaker.on_send(self.now, Duration::default)
        }

        fn end(&mut self, sent_in: Generation, harm: Option<Harm>) -> Option<Change> {
            match harm {
                None => self.breaker.on_success(sent_in, self.in_flight),
                Some(harm) => self.breaker.on_harm(sent_in, harm, self.in_flight, self.now, 1.0),
            }
        }

        fn call(&mut self, harm: Option<Harm>) -> Option<Change> {
            let sent_in = self.send();
            self.end(sent_in, harm)
        }

        /// Repeats `pattern` for up to 10,000 calls.
        fn calls_to_open<const N: usize>(&mut self, pattern: [Option<Harm>; N]) -> Option<usize> {
            (1..=10_000).find(|n| self.call(pattern[(n - 1) % N]).is_some())
        }
    }

    const FAULT: Option<Harm> = Some(Harm::Fault);
    const FAILURE: Option<Harm> = Some(Harm::Failure);

    #[test]
    fn what_opens_it() {
        assert_eq!(Rig::new().calls_to_open([FAULT]), Some(5));
        assert_eq!(Rig::new().calls_to_open([FAULT, FAULT, FAULT, None]), Some(54));
        assert_eq!(Rig::new().calls_to_open([FAILURE]), Some(114));
        assert_eq!(Rig::new().calls_to_open([FAULT, None, None]), None);
        assert_eq!(Rig::new().calls_to_open([FAILURE, FAILURE, FAILURE, None]), None);
    }

    #[test]
    fn long_health_does_not_hide_an_outage() {
        let mut rig = Rig::new();
        (0..1_000_000).for_each(|_| assert_eq!(rig.call(None), None));
        assert_eq!(rig.calls_to_open([FAULT, FAULT, FAULT, None]), Some(54));
    }

    #[test]
    fn calls_in_flight_get_the_benefit_of_the_doubt() {
        let mut rig = Rig { in_flight: 500, ..Rig::new() };
        assert_eq!(rig.calls_to_open([FAULT]), Some(500));
    }

    #[test]
    fn one_probe_goes_at_a_time_and_a_hung_one_is_not_waited_for() {
        let mut rig = Rig::half_open();
        rig.send();
        assert_eq!(rig.breaker.shut_until(rig.now), Some(rig.now + SECOND));
        rig.now += SECOND;
        assert_eq!(rig.call(None), Some(Change::Closed));
    }

    #[test]
    fn calls_wait_for_probes_only_just_after_a_lull() {
        let mut rig = Rig::half_open();
        for (lull, refuses) in [(4, true), (5, false), (1, false), (0, true)] {
            rig.now += lull * SECOND;
            rig.send();
            assert_eq!(rig.breaker.refuses_until(rig.now), refuses.then(|| rig.now + SECOND));
            rig.now += SECOND;
        }
    }

    #[test]
    fn failed_probes_reopen_it_for_longer_whatever_the_window_holds() {
        let mut rig = Rig::half_open();
        for seconds in [2, 4, 4] {
            rig.now += 3600 * SECOND;
            assert_eq!(rig.call(FAILURE), Some(Change::Reopened(seconds * SECOND)));
        }
    }

    #[test]
    fn results_from_an_earlier_period_change_nothing() {
        let mut rig = Rig::new();
        let before_opening = rig.send();
        rig.calls_to_open([FAULT]);
        rig.now += SECOND;
        let slow_probe = rig.send();
        rig.now += SECOND;
        rig.call(FAULT);
        rig.now += 2 * SECOND;
        let probe = rig.send();
        for stale in [before_opening, slow_probe] {
            assert_eq!(rig.end(stale, None), None);
            assert_eq!(rig.end(stale, FAULT), None);
            rig.breaker.on_no_evidence(stale, rig.now);
            assert!(rig.breaker.shut_until(rig.now).is_some());
        }
        assert_eq!(rig.end(probe, None), Some(Change::Closed));
    }

    #[test]
    fn a_probe_that_shows_nothing_makes_way_and_a_freeze_counts_as_cooling_down() {
        let mut rig = Rig::half_open();
        let probe = rig.send();
        assert_eq!((rig.breaker.is_closed(), rig.breaker.generation()), (false, probe));
        rig.breaker.on_no_evidence(probe, rig.now);
        rig.send();
        rig.breaker.on_thaw(SECOND / 4);
        assert_eq!(rig.breaker.shut_until(rig.now), Some(rig.now + SECOND * 3 / 4));
        rig.breaker.close();
        assert!(rig.breaker.is_closed());
    }

    #[test]
    fn old_faults_never_fade_into_subnormal_numbers() {
        let mut rig = Rig::new();
        rig.call(FAULT);
        (0..100_000).for_each(|_| assert_eq!(rig.call(None), None));
        assert!(
            matches!(rig.breaker.state, State::Closed { harm_share, .. } if harm_share.is_normal())
        );
    }

    #[test]
    fn jitter_takes_off_up_to_half_of_the_cool_down() {
        let Rig { mut breaker, now, .. } = Rig::new();
        let cool_downs = [0.0, 0.5, 1.0].map(|roll| breaker.open(0, now, roll).as_millis());
        assert_eq!(cool_downs, [500, 750, 1000]);
    }
}
