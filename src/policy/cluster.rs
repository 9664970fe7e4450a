//! Bad answers that lie close together, in the order in which their attempts were sent.
//!
//! A refusal comes back sooner than a success, so the order of answers makes a few refusals among
//! slow successes look like a run. The order of sending does not.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cluster {
    /// The positions of the first and the last bad attempt.
    first: u64,
    last: u64,
    count: u64,
}

impl Cluster {
    /// Adds the attempt that was sent at `position`, and returns the cluster's weight.
    ///
    /// Each bad attempt adds one to the weight, and each other attempt between them takes off
    /// `gap_cost`. Answers can overtake each other, so as many as were sent `later` than this one may
    /// yet fill gaps.
    /// With more gaps than that, the cluster starts over.
    pub fn add(&mut self, position: u64, gap_cost: u64, later: u32) -> u64 {
        let grown = Self {
            first: self.first.min(position),
            last: self.last.max(position),
            count: self.count + 1,
        };
        let has_too_many_gaps = grown.gaps().saturating_sub(later.into()) * gap_cost > grown.count;
        *self = if self.is_empty() || has_too_many_gaps {
            Self { first: position, last: position, count: 1 }
        } else {
            grown
        };
        self.count.saturating_sub(self.gaps() * gap_cost)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether an attempt at `position` was sent before the cluster began.
    pub fn starts_after(&self, position: u64) -> bool {
        position < self.first
    }

    /// How many bad attempts it has.
    pub fn len(&self) -> u64 {
        self.count
    }

    fn gaps(&self) -> u64 {
        (self.last - self.first + 1).saturating_sub(self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights<const N: usize>(positions: [u64; N], in_flight: u32) -> [u64; N] {
        let mut cluster = Cluster::default();
        positions.map(|position| cluster.add(position, 1, in_flight))
    }

    #[test]
    fn attempts_in_between_count_against_it() {
        assert_eq!(weights([7, 8, 9, 10], 0), [1, 2, 3, 4]);
        assert_eq!(weights([7, 9, 11, 13], 0), [1, 1, 1, 1]);
    }

    #[test]
    fn answers_that_overtake_each_other_weigh_the_same_in_the_end() {
        assert_eq!(weights([1, 6, 3, 5, 2, 4], 6)[5], 6);
        assert_eq!(weights([400, 10, 220, 90, 310], 500), [1, 0, 0, 0, 0]);
    }

    #[test]
    fn an_old_bad_answer_does_not_hide_a_new_run() {
        assert_eq!(weights([1, 500, 501, 502], 20), [1, 1, 2, 3]);
    }
}
