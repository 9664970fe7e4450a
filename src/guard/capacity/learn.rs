//! What the end of an attempt teaches.

use std::time::{Duration, Instant};

use super::{Capacity, Lesson, Outcome, Ticket};
use crate::guard::verdict::Class;
use crate::policy::breaker::Change;
use crate::policy::congestion::Sample;
use crate::policy::outage::Harm;

impl Capacity {
    /// Learns from an attempt that still counts as in flight.
    pub fn learn(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) -> Lesson {
        let slots = self.own_slots();
        let mut lesson = Lesson::default();
        let mut harm = None;
        match outcome {
            Outcome::Success { timed } => {
                self.successes += 1;
                self.on_finished(now);
                if timed {
                    self.on_timed(&ticket, false, now);
                }
                self.on_health(ticket, now);
            }
            Outcome::Error(verdict) => match verdict.class {
                Class::Throttled(by) => lesson.is_explained = self.on_throttle(ticket, by, now),
                _ if verdict.lost_connection => harm = Some(Harm::LostConnection),
                Class::NotRun | Class::MayHaveRun => {
                    self.look_for_shedding(ticket, now);
                    harm = Some(Harm::Fault);
                }
                Class::Failed => {
                    self.on_finished(now);
                    harm = Some(Harm::Failure);
                }
                // A workload may be all misses, so a rejection has to count as a sign of health.
                Class::Permanent => self.on_health(ticket, now),
            },
            // An attempt that had only its usual time, or less, was cut by an impatient caller.
            Outcome::Cut
                if now - ticket.sent_at < self.latency.slow().unwrap_or(self.min_timeout_fault) =>
            {
                self.on_timed(&ticket, true, now);
                self.breaker.on_no_evidence(ticket.attempt(), now);
            }
            Outcome::Cut | Outcome::TimedOut => {
                self.on_timed(&ticket, true, now);
                harm = Some(Harm::Fault);
            }
            Outcome::Excused => {
                self.breaker.on_excused(ticket.attempt(), self.sent_after(ticket), now)
            }
            Outcome::Dropped => self.breaker.on_no_evidence(ticket.attempt(), now),
        }
        lesson.failed_probe = harm.and_then(|harm| self.on_harm(ticket, harm, now));
        self.note_slots(slots);
        lesson
    }

    /// Learns from a success and frees its slot, unless that changes a limit or the breaker's state.
    #[inline]
    pub fn succeed_freely(&mut self, ticket: &Ticket, ended: Option<Instant>) -> bool {
        let is_free = self.breaker.is_closed()
            && self.pauses == 0
            && self.stuck.is_none()
            && !self.has_parent();
        if is_free {
            self.in_flight -= 1;
            self.successes += 1;
            if let Some(now) = ended {
                self.on_timed(ticket, false, now);
                self.answered_at = now;
            }
            self.limiter.on_finished(self.in_flight, ended.unwrap_or(ticket.sent_at));
            self.budget.on_success();
            self.breaker.on_success(ticket.attempt());
        }
        is_free
    }

    fn on_finished(&mut self, now: Instant) {
        self.limiter.on_finished(self.in_flight, now);
        self.parent.iter_mut().for_each(|parent| parent.on_finished(now));
    }

    #[inline]
    fn on_timed(&mut self, ticket: &Ticket, timed_out: bool, now: Instant) {
        // Counting every timeout but only some successes would make a healthy burst look like a queue.
        if timed_out && !ticket.is_sample {
            return;
        }
        let Ticket { sent_at, cutoff, in_flight: load, .. } = *ticket;
        let took = now - sent_at;
        if !timed_out {
            self.latency.on_success(took);
        }
        self.congestion.on_sample(
            Sample { sent_at, position: ticket.position.index, took, cutoff, load, timed_out },
            self.in_flight,
        );
    }

    fn on_answer(&mut self, now: Instant) {
        self.answered_at = now;
        self.stuck = None;
        self.pauses = 0;
    }

    fn on_health(&mut self, ticket: Ticket, now: Instant) {
        self.on_answer(now);
        self.budget.on_success();
        let change = self.breaker.on_success(ticket.attempt());
        self.note_breaker(change);
    }

    /// If it was a probe and the breaker refuses calls, returns for how long.
    fn on_harm(&mut self, ticket: Ticket, harm: Harm, now: Instant) -> Option<Duration> {
        match harm {
            Harm::Fault | Harm::LostConnection => self.stats.faults += 1,
            Harm::Failure => self.stats.failures += 1,
        }
        self.on_answer(now);
        if !self.breaker_enabled {
            return None;
        }
        self.catch_up();
        let was_probe = !self.breaker.is_closed();
        let jitter = self.roll();
        let change =
            self.breaker.on_harm(ticket.attempt(), harm, self.sent_after(ticket), now, jitter);
        self.note_breaker(change);
        match change? {
            Change::Opened(wait) | Change::ProbeFailed(wait) => was_probe.then_some(wait),
            Change::Closed => None,
        }
    }
}
