//! What to change, with numbers and commands.

use std::time::UNIX_EPOCH;

use super::episode_metrics::{EpisodeMetrics, Reservation};
use super::wall::RATE_PER_SLOT;
use crate::diagnose::limits::{QueueMapping, is_edge_replica};
use crate::diagnose::render::shell::aws_command;
use crate::diagnose::report::{Cause, Remedy, Suspect, Wall};
use crate::diagnose::series::{max, mean, sum, value_at};
use crate::diagnose::window::Usage;

/// Room above a measured need.
const HEADROOM: f64 = 1.25;

/// Lambda refuses a reservation that leaves less than this unreserved.
const MIN_UNRESERVED: u32 = 100;

impl EpisodeMetrics<'_> {
    pub fn remedies(
        &self,
        wall: Wall,
        suspect: Option<&Suspect>,
        victims: &[String],
    ) -> Vec<Remedy> {
        let mut remedies = Vec::new();
        if let Some(Suspect { function: name, cause, .. }) = suspect {
            let idle = Usage::default();
            let usage = self.window.functions.get(name).unwrap_or(&idle);
            if !is_edge_replica(name) {
                remedies.extend(self.for_cause(wall, *cause, name, usage));
                remedies.extend(self.for_wall(wall, *cause, name, usage));
            }
            if wall == Wall::InsideTheCode || *cause == Cause::LongerDuration {
                remedies.extend(self.for_downstream(name));
            }
        }
        if wall == Wall::AccountQuota || (wall == Wall::RequestRate && remedies.is_empty()) {
            remedies.extend(victims.first().and_then(|name| self.protect_victim(name)));
            remedies.extend(self.quota_request());
        }
        let is_involved = |name: &String| {
            victims.contains(name) || suspect.is_some_and(|suspect| suspect.function == *name)
        };
        let mappings = self.limits.mappings.iter().filter(|mapping| is_involved(&mapping.function));
        remedies.extend(mappings.filter_map(|mapping| self.cap_pollers(mapping)));
        remedies
    }

    /// Limits a queue's pollers to their share of the function's concurrency, if they exceed it.
    fn cap_pollers(&self, mapping: &QueueMapping) -> Option<Remedy> {
        let name = &mapping.function;
        let slots = match self.limits.reservation(name) {
            Some(reserved) => reserved,
            None => self.safe_cap(self.window.functions.get(name)?)? as u32,
        };
        let queues = self.limits.mappings.iter().filter(|other| other.function == *name).count();
        let cap = (slots / queues as u32).clamp(2, 1000);
        if slots == 0 || mapping.max_concurrency.is_some_and(|current| current <= cap) {
            return None;
        }
        let advice = format!(
            "Cap the queue's pollers for {name} at {cap}. Throttled receives send healthy messages to the dead-letter queue."
        );
        let options =
            [("uuid", &*mapping.uuid), ("scaling-config", &format!("MaximumConcurrency={cap}"))];
        Some(self.remedy(advice, "lambda update-event-source-mapping", &options))
    }

    fn remedy(&self, advice: String, command: &str, options: &[(&str, &str)]) -> Remedy {
        Remedy { advice, command: aws_command(&self.limits.region, command, options) }
    }

    /// `None` if Lambda would refuse the reservation.
    fn reserve(&self, name: &str, slots: f64, why: &str) -> Option<Remedy> {
        let slots = slots.ceil() as u32;
        let own = self.limits.reservation(name).unwrap_or(0);
        let fits = self
            .limits
            .unreserved
            .is_none_or(|free| slots <= own || slots - own <= free.saturating_sub(MIN_UNRESERVED));
        let options =
            [("function-name", name), ("reserved-concurrent-executions", &slots.to_string())];
        fits.then(|| {
            self.remedy(
                format!("Reserve {slots} for {name}, {why}."),
                "lambda put-function-concurrency",
                &options,
            )
        })
    }

    /// The concurrency that would have served every request. Lambda's own retries of an event are no demand.
    fn needed_concurrency(&self, usage: &Usage) -> f64 {
        let Self { during, window, .. } = self;
        let requests = |&period: &usize| {
            if usage.is_async() {
                value_at(&usage.async_events, period)
            } else {
                value_at(&usage.invocations, period) + value_at(&usage.throttles, period)
            }
        };
        let rate = during.iter().map(requests).fold(0.0, f64::max) / window.period.as_secs_f64();
        let slot_time = (self.mean_duration_ms(usage) / 1000.0).max(1.0 / RATE_PER_SLOT);
        (rate * slot_time).max(max(&usage.concurrency, during)).max(1.0)
    }

    /// What an unreserved function can have without crowding the others. `None` if that is less than
    /// its usual load, or next to nothing.
    fn safe_cap(&self, usage: &Usage) -> Option<f64> {
        let region = &self.window.region;
        let usual = self.baseline(&usage.concurrency);
        let peak = max(&usage.concurrency, &self.during);
        let others = self.baseline(&region.claimed).max(self.baseline(&region.concurrency)) - usual;
        let room = f64::from(self.limits.quota?) - others * HEADROOM;
        (room >= usual.max(peak / 10.0).max(1.0)).then(|| room.min(peak.max(usual * 2.0)).max(1.0))
    }

    fn for_cause(&self, wall: Wall, cause: Cause, name: &str, usage: &Usage) -> Option<Remedy> {
        match cause {
            Cause::RecursiveLoop if usage.loops_stopped.iter().any(|stopped| *stopped > 0.0) => {
                let why = "until its output no longer triggers it. That stops it altogether, and its asynchronous events go unrun to its side line, if it has one";
                self.reserve(name, 0.0, why)
            }
            Cause::Errors if usage.is_async() && wall != Wall::InsideTheCode => {
                let advice = format!(
                    "Lambda runs each failed event of {name} three times. Send it to a side line after one. This replaces its destinations, so add any OnSuccess. If it has no such settings yet, use put- for update-."
                );
                let destination = r#"{"OnFailure":{"Destination":"SIDE_LINE_ARN"}}"#;
                let options = [
                    ("function-name", name),
                    ("maximum-retry-attempts", "0"),
                    ("destination-config", destination),
                ];
                Some(self.remedy(advice, "lambda update-function-event-invoke-config", &options))
            }
            Cause::IdleReservation => {
                let Reservation { reserved, used, .. } = self.idlest_reservation()?;
                let peak = self.limits.peaks.get(name).map_or(used, |peak| peak.max(used));
                let slots = (peak * HEADROOM).max(1.0);
                self.reserve(name, slots, &format!("in place of {reserved:.0}, and free the rest"))
                    .filter(|_| slots < reserved)
            }
            _ => None,
        }
    }

    fn for_wall(&self, wall: Wall, cause: Cause, name: &str, usage: &Usage) -> Vec<Remedy> {
        let is_demand =
            matches!(cause, Cause::MoreInvocations | Cause::SteadyLoad | Cause::Unknown);
        let first = match wall {
            Wall::AccountQuota if cause != Cause::IdleReservation => {
                self.safe_cap(usage).and_then(|cap| {
                    self.reserve(name, cap, "so that it cannot take what the others need")
                })
            }
            Wall::ReservedConcurrency | Wall::RequestRate
                if is_demand && self.limits.reservation(name).is_some() =>
            {
                let why = match self.limits.reservation(name) {
                    Some(0) => "unless it was switched off on purpose",
                    _ => "which would have served every request, callers' retries included",
                };
                self.reserve(name, self.needed_concurrency(usage) * HEADROOM, why)
                    .or_else(|| self.quota_request())
            }
            Wall::ScalingRate => {
                let slots = format!("{:.0}", max(&usage.concurrency, &self.during));
                let advice = format!(
                    "Keep {slots} environments of {name} ready ahead of the burst. They are billed while idle."
                );
                let options = [
                    ("function-name", name),
                    ("qualifier", "ALIAS"),
                    ("provisioned-concurrent-executions", &slots),
                ];
                Some(self.remedy(advice, "lambda put-provisioned-concurrency-config", &options))
            }
            _ => None,
        };
        let is_polled = self.limits.mappings.iter().any(|mapping| mapping.function == name);
        let could_wait = cause == Cause::MoreInvocations
            && wall != Wall::Unknown
            && !usage.is_async()
            && !is_polled
            && self.limits.reservation(name) != Some(0);
        let go_async = could_wait.then(|| {
            let advice = format!("Go asynchronous, if the callers of {name} need no answer. Lambda then holds a burst for up to 6 hours.");
            let options = [("function-name", name), ("invocation-type", "Event"), ("payload", "fileb://EVENT")];
self.remedy(advice, "lambda invoke response.json", &options)
        });
        first.into_iter().chain(go_async).collect()
    }

    fn for_downstream(&self, name: &str) -> [Remedy; 2] {
        let millis = |index| {
            self.window
                .time(index)
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_millis()
                .to_string()
        };
        let first = self.during.first().copied().unwrap_or(0);
        let last = self.during.last().copied().unwrap_or(0);
        let options = [
            ("log-group-name", &*format!("/aws/lambda/{name}")),
            ("start-time", &millis(first.saturating_sub(6))),
            ("end-time", &millis(last + 1)),
            (
                "filter-pattern",
                r#"?ThrottlingException ?TooManyRequestsException ?ProvisionedThroughputExceededException ?"Rate exceeded" ?"timed out""#,
            ),
        ];
        let search =
            format!("Search the logs of {name} for the service that throttled it or hung.");
        let table =
            "If that is a DynamoDB table with provisioned capacity, switch it to on-demand.".into();
        [
            self.remedy(search, "logs filter-log-events", &options),
            self.remedy(
                table,
                "dynamodb update-table",
                &[("table-name", "TABLE"), ("billing-mode", "PAY_PER_REQUEST")],
            ),
        ]
    }

    /// Reserves enough for a function that was throttled through no change of its own.
    fn protect_victim(&self, name: &str) -> Option<Remedy> {
        if is_edge_replica(name) || self.limits.reservation(name).is_some() {
            return None;
        }
        let usage = self.window.functions.get(name)?;
        let peak = max(&usage.concurrency, &self.before)
            .max(mean(&usage.concurrency, &self.during))
            .max(1.0);
        self.reserve(
            name,
            peak * HEADROOM,
            "if it matters most, so that no neighbour can throttle it",
        )
    }

    fn quota_request(&self) -> Option<Remedy> {
        let throttled = self
            .window
            .functions
            .values()
            .filter(|usage| sum(&usage.throttles, &self.during) > 0.0);
        let unmet: f64 = throttled
            .map(|usage| self.needed_concurrency(usage) - max(&usage.concurrency, &self.during))
            .sum();
        let wanted = (f64::from(self.limits.quota?) + unmet) * HEADROOM;
        let quota = format!("{:.0}", (wanted / 100.0).ceil() * 100.0);
        let options =
            [("service-code", "lambda"), ("quota-code", "L-B99A9384"), ("desired-value", &quota)];
        Some(self.remedy(
            format!("If all of this load is wanted, ask for a quota of {quota}."),
            "service-quotas request-service-quota-increase",
            &options,
        ))
    }
}
