//! The retry budget: successes pay for retries, so a failing target meets no retry storm.
//!
//! By default it follows the SDK's retry quota, so that we get our share beside an SDK client.
//! A retry is free if any call succeeds before the next retry is asked for.

/// The size of the budget in retries, and the share of one that a success earns. The SDK has the same.
pub(crate) const DEFAULT: (u32, f64) = (100, 0.2);

/// The price of a retry after a fault, where one after a throttle costs 1. The SDK asks 2.8, and
/// asking less keeps chance from putting us behind it.
const FAULT_PRICE: f64 = 2.0;

#[derive(Debug)]
pub(crate) struct RetryBudget {
    shared: Balance,
    /// The price of the latest retry, until a success refunds it.
    refundable: f64,
    /// For retries that the SDK would not make.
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
        Self {
            shared: Balance::full(DEFAULT),
            refundable: 0.0,
            extra,
            stated: stated.map(Balance::full),
        }
    }

    #[inline]
    pub fn on_success(&mut self) {
        if self.shared.retries < self.shared.reserve {
            self.shared.add(self.shared.ratio + std::mem::take(&mut self.refundable));
        }
        self.extra.add(self.extra.ratio);
        if let Some(stated) = &mut self.stated {
            stated.add(stated.ratio);
        }
    }

    pub fn pay_after_fault(&mut self) -> bool {
        match &mut self.stated {
            Some(stated) => stated.take(1.0),
            None => self.pay(FAULT_PRICE),
        }
    }

    pub fn pay_after_throttle(&mut self) -> bool {
        self.pay(1.0)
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

    fn pay(&mut self, price: f64) -> bool {
        let is_paid = self.shared.take(price);
        if is_paid {
            self.refundable = price;
        }
        is_paid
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
        (0..1000).filter(|_| budget.pay_after_fault()).count()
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
    fn a_success_refunds_the_latest_retry_but_not_to_a_stated_budget() {
        for (stated, left) in [(None, 48), (Some((50, 0.2)), 47)] {
            let mut budget = RetryBudget::new(stated);
            assert!((0..3).all(|_| budget.pay_after_fault()));
            budget.on_success();
            assert_eq!(drain(&mut budget), left);
        }
    }

    #[test]
    fn throttles_and_extra_retries_never_touch_a_stated_budget() {
        let mut budget = RetryBudget::new(Some((3, 0.2)));
        assert_eq!((0..100).filter(|_| budget.pay_for_extra()).count(), 10);
        assert_eq!((0..1000).filter(|_| budget.pay_after_throttle()).count(), 100);
        assert_eq!(drain(&mut budget), 3);
    }
}
