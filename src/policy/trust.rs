//! Whether a learned limit explains the throttles.
//!
//! A limit claims that sending less stops them. Noise, a hot key and a rival client all throttle us
//! whatever we send, and holding back then only loses calls. So a limit starts only on throttles
//! that chance does not explain, and it holds new calls back only until a throttle contradicts it.

use std::time::{Duration, Instant};

use super::EVIDENCE_TTL;

/// How far throttled attempts must outnumber the others around them before a limit starts.
/// If a tenth are throttled at random, chance gets there about once in 10,000 attempts.
pub(crate) const CLUSTER_THRESHOLD: u64 = 4;

/// The most throttles for which a contradicted limit stays in doubt. Each trial of a false limit
/// delays a few calls, and each throttle in doubt of a true one wastes a request.
const LONGEST_DOUBT: u32 = 4096;

/// Under a limit in doubt, the queue sends this many attempts more for each success. That makes up
/// for random throttles on up to 28% of them, and bounds the waste where clients compete.
pub(crate) const SURPLUS: f64 = 0.4;

/// A call's time, divided by this, is how long it waits for a limit that is not proven.
/// For a call that has 3 s, that is enough for the ramp of a first burst.
const TOLERANCE_DIVISOR: u32 = 20;

/// How long a call that is `allowed` so much time waits for a limit that is not proven.
pub(crate) fn tolerance(allowed: Duration) -> Duration {
    allowed / TOLERANCE_DIVISOR
}

/// One throttled attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Throttled {
    pub sent_at: Instant,
    pub round_trip: Duration,
    /// How long a success takes, or zero before the first.
    pub usual: Duration,
    /// The time that it was allowed.
    pub allowed: Option<Duration>,
    /// The other attempts in flight when the answer came.
    pub others: u32,
    /// The attempts that were sent after it, before the answer came.
    pub later: u32,
    /// Whether it completed a [`CLUSTER_THRESHOLD`].
    pub is_clustered: bool,
    /// Whether it had waited for the limits, and so was a test of them.
    pub was_queued: bool,
}

impl Throttled {
    /// How many of our attempts the target was running when it refused this one.
    pub fn running(&self) -> u32 {
        self.others.saturating_sub(self.later)
    }

    /// By how much [`running`](Self::running) may be off, because requests and answers overtake
    /// each other. It grows with the attempts that start or end within a round trip.
    pub fn uncertainty(&self) -> u32 {
        let ending = f64::from(self.others) * self.round_trip.div_duration_f64(self.usual).min(1.0);
        let ending = if self.usual.is_zero() { 0.0 } else { ending };
        (2.0 * ending.max(self.later.into()).sqrt()).round() as u32
    }
}

/// How a throttle fits the limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fit {
    Agrees,
    /// It came where the limit said that there was room.
    Contradicts,
    /// No limit of ours could have helped.
    Unavoidable,
}

/// What a limit does about a throttle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LimitAction {
    /// Nothing. The call backs off alone.
    Ignore,
    /// It slows the queue, and new calls still pass.
    Ease,
    /// It starts, and holds every call.
    Start,
    /// It was right, and goes on holding every call.
    Confirm,
}

/// Which learned limits an attempt may exceed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bypass {
    None,
    /// Those in doubt.
    Doubted,
    /// Also the first ramp, and a limit that has only just started.
    Unproven,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Untested,
    /// It holds new calls. It is proven once a try above it has been refused.
    Trusted {
        is_proven: bool,
    },
    /// It gets another trial after so many throttles.
    Doubted(u32),
}

#[derive(Debug)]
pub(crate) struct Trust {
    state: State,
    /// For how many throttles the limit was last in doubt. It shrinks as the limit is confirmed.
    doubt: u32,
    throttled_at: Option<Instant>,
}

impl Trust {
    pub fn new() -> Self {
        Self { state: State::Untested, doubt: 0, throttled_at: None }
    }

    pub fn is_untested(&self) -> bool {
        self.state == State::Untested
    }

    pub fn is_doubted(&self) -> bool {
        matches!(self.state, State::Doubted(_))
    }

    pub fn allows(&self, bypass: Bypass) -> bool {
        match self.state {
            State::Untested => bypass == Bypass::Unproven,
            State::Doubted(_) => bypass != Bypass::None,
            State::Trusted { is_proven } => bypass == Bypass::Unproven && !is_proven,
        }
    }

    /// Forgets doubts that no throttle has renewed for a long time. Says whether it has.
    pub fn expire(&mut self, now: Instant) -> bool {
        let is_old =
            self.is_doubted() && self.throttled_at.is_some_and(|at| now - at > EVIDENCE_TTL);
        if is_old {
            *self = Self::new();
        }
        is_old
    }

    /// Sending below the limit drew no throttle, and trying above it drew one.
    pub fn on_confirmed(&mut self) {
        self.state = State::Trusted { is_proven: true };
        self.doubt -= self.doubt.div_ceil(CLUSTER_THRESHOLD as u32);
    }

    /// The target has shown far more room than the limit allowed for.
    pub fn on_outgrown(&mut self) {
        if let State::Trusted { .. } = self.state {
            self.state = State::Untested;
        }
    }

    pub fn on_throttle(&mut self, throttled: &Throttled, fit: Fit) -> LimitAction {
        self.expire(throttled.sent_at);
        self.throttled_at = Some(throttled.sent_at);
        let is_signal = throttled.is_clustered || (throttled.was_queued && !self.is_untested());
        let is_on_trial = match self.state {
            State::Trusted { .. } if fit == Fit::Agrees => return LimitAction::Confirm,
            State::Doubted(left @ 1..) => {
                self.state = State::Doubted(left - 1);
                false
            }
            State::Trusted { .. } => true,
            State::Untested | State::Doubted(0) if is_signal && fit != Fit::Unavoidable => {
                self.state = State::Trusted { is_proven: false };
                return LimitAction::Start;
            }
            State::Untested | State::Doubted(0) => is_signal,
        };
        if is_on_trial {
            self.doubt = (self.doubt * 4).clamp(CLUSTER_THRESHOLD as u32, LONGEST_DOUBT);
            self.state = State::Doubted(self.doubt);
        }
        if is_signal { LimitAction::Ease } else { LimitAction::Ignore }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Throttled {
        /// A throttle that completes a cluster, after no time, while `others` are running.
        pub(crate) fn clustered(others: u32, sent_at: Instant) -> Self {
            Self {
                sent_at,
                round_trip: Duration::ZERO,
                usual: Duration::ZERO,
                allowed: None,
                others,
                later: 0,
                is_clustered: true,
                was_queued: false,
            }
        }
    }

    fn throttle(trust: &mut Trust, fit: Fit) -> LimitAction {
        trust.on_throttle(&Throttled::clustered(9, Instant::now()), fit)
    }

    /// Contradicts the limit, and counts the throttles until it starts again.
    fn doubt(trust: &mut Trust) -> usize {
        throttle(trust, Fit::Contradicts);
        assert!(trust.allows(Bypass::Doubted) && !trust.allows(Bypass::None));
        (0..).take_while(|_| throttle(trust, Fit::Agrees) != LimitAction::Start).count()
    }

    #[test]
    fn scattered_throttles_start_no_limit() {
        let mut trust = Trust::new();
        let alone = Throttled { is_clustered: false, ..Throttled::clustered(9, Instant::now()) };
        assert!((0..1000).all(|_| trust.on_throttle(&alone, Fit::Agrees) == LimitAction::Ignore));
        assert!(trust.allows(Bypass::Unproven) && !trust.allows(Bypass::Doubted));
    }

    #[test]
    fn each_contradiction_puts_the_next_trial_further_off_until_the_limit_is_borne_out() {
        let mut trust = Trust::new();
        assert_eq!(throttle(&mut trust, Fit::Agrees), LimitAction::Start);
        assert!(trust.allows(Bypass::Unproven) && !trust.allows(Bypass::Doubted));
        assert_eq!([(); 7].map(|()| doubt(&mut trust)), [4, 16, 64, 256, 1024, 4096, 4096]);
        (0..30).for_each(|_| trust.on_confirmed());
        assert!(!trust.allows(Bypass::Unproven));
        assert_eq!(doubt(&mut trust), 4);
    }

    #[test]
    fn a_limit_that_cannot_help_is_never_trusted() {
        let mut trust = Trust::new();
        assert!((0..1000).all(|_| throttle(&mut trust, Fit::Unavoidable) == LimitAction::Ease));
        assert!(trust.is_doubted());
    }
}
