//! A guard's statistics, through the `metrics` facade.

use std::collections::BTreeSet;
use std::sync::Arc;

use metrics::{Counter, Gauge, counter, gauge};

use super::{BreakerState, Stats};
use crate::sync::{Mutex, lock};

pub(super) const ENABLED: bool = true;

/// Each label is a metric that is paid for, so only this many guards in a process get their own.
const MAX_LABELS: usize = 100;

/// A metric's name, and how to read it.
type Metric<T> = (&'static str, fn(&Stats) -> T);

const COUNTERS: [Metric<u64>; 5] = [
    ("sideline.successes", |stats| stats.successes),
    ("sideline.throttles", |stats| stats.throttles),
    ("sideline.faults", |stats| stats.faults),
    ("sideline.failures", |stats| stats.failures),
    ("sideline.refusals", |stats| stats.refusals),
];

const GAUGES: [Metric<f64>; 5] = [
    ("sideline.in_flight", |stats| stats.in_flight.into()),
    ("sideline.waiting", |stats| stats.waiting as f64),
    ("sideline.concurrency_limit", |stats| stats.concurrency.into()),
    ("sideline.rate_limit", |stats| stats.rate.unwrap_or(0.0)),
    ("sideline.breaker_open", |stats| (stats.breaker != BreakerState::Closed).into()),
];

pub(super) struct Metrics {
    counters: [Counter; 5],
    /// Guards that share the label `other` have none, since each would overwrite the rest.
    gauges: Option<[Gauge; 5]>,
}

impl Metrics {
    pub fn register(name: &Arc<str>) -> Self {
        static LABELS: Mutex<BTreeSet<Arc<str>>> = Mutex::new(BTreeSet::new());
        Self::register_in(&LABELS, name)
    }

    /// Publishes what changed from `before` to `after`.
    pub fn publish(&self, before: &Stats, after: &Stats) {
        for (counter, (_, read)) in self.counters.iter().zip(COUNTERS) {
            if read(after) != read(before) {
                counter.increment(read(after) - read(before));
            }
        }
        for (gauge, (_, read)) in self.gauges.iter().flatten().zip(GAUGES) {
            gauge.set(read(after));
        }
    }

    fn register_in(labels: &Mutex<BTreeSet<Arc<str>>>, name: &Arc<str>) -> Self {
        let has_own = {
            let mut labels = lock(labels);
            labels.contains(name) || (labels.len() < MAX_LABELS && labels.insert(name.clone()))
        };
        let label = || if has_own { name.clone() } else { "other".into() };
        Self {
            counters: COUNTERS.map(|(metric, _)| counter!(metric, "guard" => label())),
            gauges: has_own.then(|| GAUGES.map(|(metric, _)| gauge!(metric, "guard" => label()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_names_get_labels_of_their_own() {
        let labels = Mutex::default();
        let has_own =
            |n: &usize| Metrics::register_in(&labels, &n.to_string().into()).gauges.is_some();
        assert_eq!((0..1000).chain(0..1000).filter(has_own).count(), 2 * MAX_LABELS);
    }
}
