//! What has been usual lately, for sizes and durations alike.

/// Buckets for each doubling.
const BUCKETS_PER_DOUBLING: f64 = 4.0;
const BUCKETS: usize = 160;

/// At this many samples every count is halved, so that old ones fade.
const DECAY_AT: u32 = 10_000;

#[derive(Debug)]
pub(crate) struct Histogram {
    counts: [u32; BUCKETS],
    total: u32,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], total: 0 }
    }
}

impl Histogram {
    pub fn record(&mut self, value: f64) {
        self.counts
            [((value.max(1.0).log2() * BUCKETS_PER_DOUBLING).ceil() as usize).min(BUCKETS - 1)] +=
            1;
        self.total += 1;
        if self.total >= DECAY_AT {
            self.counts.iter_mut().for_each(|count| *count /= 2);
            self.total = self.counts.iter().sum();
        }
    }

    /// A value that `share` of the samples do not exceed, rounded up by at most a fifth.
    /// `None` until there are `fewest` samples.
    pub fn quantile(&self, share: f64, fewest: u32) -> Option<f64> {
        let wanted = f64::from(self.total) * share;
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            f64::from(seen) >= wanted
        });
        bucket
            .filter(|_| self.total >= fewest)
            .map(|bucket| (bucket as f64 / BUCKETS_PER_DOUBLING).exp2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_waits_for_samples_and_then_follows_the_recent_ones() {
        let mut histogram = Histogram::default();
        (1..200).for_each(|n| histogram.record(n.into()));
        assert_eq!(histogram.quantile(0.5, 200), None);
        histogram.record(f64::MAX);
        assert!((100.0..120.0).contains(&histogram.quantile(0.5, 200).unwrap()));
        (0..1_000_000).for_each(|_| histogram.record(1024.0));
        (0..20_000).for_each(|_| histogram.record(0.0));
        assert_eq!(histogram.quantile(0.75, 200), Some(1.0));
    }

    #[test]
    fn old_samples_are_halved_and_not_dropped() {
        let mut histogram = Histogram::default();
        (0..DECAY_AT).for_each(|_| histogram.record(1.0));
        assert_eq!(histogram.total, DECAY_AT / 2);
    }
}
