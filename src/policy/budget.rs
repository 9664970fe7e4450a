//! The retry budget: successes pay for retries, so a sick target never meets a storm of them.

#[derive(Debug)]
pub(crate) struct Budget {
    balance: f64,
    reserve: f64,
    ratio: f64,
}

impl Budget {
    /// A full budget of `reserve` retries, to which each success adds `ratio` of a retry.
    pub fn new(reserve: u32, ratio: f64) -> Self {
        Self { balance: reserve.into(), reserve: reserve.into(), ratio }
    }

    pub fn on_success(&mut self) {
        if self.balance < self.reserve {
            self.balance = (self.balance + self.ratio).min(self.reserve);
        }
    }

    /// Pays for one retry, if there is enough.
    pub fn try_spend(&mut self) -> bool {
        // Ten tenths add up to a hair under one.
        let enough = self.balance > 1.0 - 1e-9;
        if enough {
            self.balance -= 1.0;
        }
        enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(budget: &mut Budget) -> usize {
        std::iter::from_fn(|| budget.try_spend().then_some(())).count()
    }

    #[test]
    fn successes_refill_it_at_exactly_the_ratio() {
        for (ratio, retries) in [(0.1, 10), (0.4, 40), (0.6, 60), (0.9, 90)] {
            let mut budget = Budget::new(100, ratio);
            assert_eq!(drain(&mut budget), 100);
            (0..100).for_each(|_| budget.on_success());
            assert_eq!(drain(&mut budget), retries);
        }
    }

    #[test]
    fn it_never_holds_more_than_the_reserve() {
        let mut budget = Budget::new(10, 0.2);
        (0..1000).for_each(|_| budget.on_success());
        assert_eq!(drain(&mut budget), 10);
    }
}
