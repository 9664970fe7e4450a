//! The retry budget: successes pay for retries, so a sick target never meets a storm of them.
//!
//! By default it is the SDK's retry quota, so that we get our share beside an SDK client and no
//! more. A call gets back the price of its last retry when it ends, and loses that of earlier ones.

/// The retries in hand, and the share of one that a success earns. The SDK has the same.
pub(crate) const DEFAULT: (u32, f64) = (100, 0.2);

/// The price of a retry after a fault, where one after a throttle costs 1. The SDK asks 2.8,
/// but backs off from DynamoDB for half the time, and so gets its deposits back sooner.
const FAULT_PRICE: f64 = 2.0;

/// What a call has paid for its latest retry, and gets back when it ends.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Deposit(f64);

#[derive(Debug)]
pub(crate) struct RetryBudget {
    shared: Balance,
    extra: Balance,
    /// A budget that the user has stated. It alone pays for retries after faults, and refunds none.
    stated: Option<Balance>,
}

#[derive(Debug)]
struct Balance {
    retries: f64,
    reserve: f64,
    ratio: f64,
}

impl RetryBudget {
    pub fn new(stated: Option<(u32, f64)>) -> Self {
        let (reserve, ratio) = DEFAULT;
        let extra = Balance::full((reserve / 10, ratio / 10.0));
        Self { shared: Balance::full(DEFAULT), extra, stated: stated.map(Balance::full) }
    }

    #[inline]
    pub fn on_success(&mut self) {
        self.shared.add(self.shared.ratio);
        self.extra.add(self.extra.ratio);
        if let Some(stated) = &mut self.stated {
            stated.add(stated.ratio);
        }
    }

    pub fn pay_after_fault(&mut self) -> Option<Deposit> {
        match &mut self.stated {
            Some(stated) => stated.take(1.0).then(Deposit::default),
            None => self.shared.take(FAULT_PRICE).then_some(Deposit(FAULT_PRICE)),
        }
    }

    pub fn pay_after_throttle(&mut self) -> Option<Deposit> {
        self.shared.take(1.0).then_some(Deposit(1.0))
    }

    /// Pays for a retry that the SDK would not make. Such retries go on while half of them succeed.
    pub fn pay_for_extra(&mut self) -> bool {
        self.extra.take(1.0)
    }

    pub fn on_extra_succeeded(&mut self) {
        self.extra.add(2.0);
    }

    /// Whether it can hardly pay for the retries of one call.
    pub fn is_empty(&self) -> bool {
        self.shared.retries < 2.0 * FAULT_PRICE
    }

    pub fn refund(&mut self, deposit: Deposit) {
        self.shared.add(deposit.0);
    }
}

impl Balance {
    fn full((reserve, ratio): (u32, f64)) -> Self {
        Self { retries: reserve.into(), reserve: reserve.into(), ratio }
    }

    #[inline]
    fn add(&mut self, retries: f64) {
        if self.retries < self.reserve {
            self.retries = (self.retries + retries).min(self.reserve);
        }
    }

    fn take(&mut self, retries: f64) -> bool {
        // Ten tenths add up to a hair under one.
        let is_enough = self.retries > retries - 1e-9;
        if is_enough {
            self.retries -= retries;
        }
        is_enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(budget: &mut RetryBudget) -> usize {
        std::iter::from_fn(|| budget.pay_after_fault()).count()
    }

    #[test]
    fn successes_refill_a_stated_budget_at_exactly_its_ratio_and_up_to_its_reserve() {
        for (ratio, retries) in [(0.1, 10), (0.4, 40), (0.9, 90), (5.0, 100)] {
            let mut budget = RetryBudget::new(Some((100, ratio)));
            assert_eq!(drain(&mut budget), 100);
            (0..100).for_each(|_| budget.on_success());
            assert_eq!(drain(&mut budget), retries);
        }
    }

    #[test]
    fn only_the_default_budget_gives_a_deposit_back() {
        for (stated, left) in [(None, 50), (Some((50, 0.2)), 49)] {
            let mut budget = RetryBudget::new(stated);
            let deposit = budget.pay_after_fault().unwrap();
            budget.refund(deposit);
            assert_eq!(drain(&mut budget), left);
        }
    }

    #[test]
    fn throttles_and_extra_retries_never_touch_a_stated_budget() {
        let mut budget = RetryBudget::new(Some((3, 0.2)));
        assert_eq!((0..100).filter(|_| budget.pay_for_extra()).count(), 10);
        assert_eq!(std::iter::from_fn(|| budget.pay_after_throttle()).count(), 100);
        assert_eq!(drain(&mut budget), 3);
    }
}
