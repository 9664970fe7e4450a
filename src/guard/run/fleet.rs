//! A call's dealings with the fleet's breaker.

use std::mem;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::Run;
use crate::guard::error::Stop;
use crate::guard::gate::{Terms, breaker_open};
use crate::policy::{after, earlier};

/// A call that waits for its breaker gives the fleet's this long.
const FLEET_BLIP: Duration = Duration::from_secs(10);

impl Run {
    /// Asks the fleet's breaker, if there is one, whether an attempt may go. `Some` is when to ask again.
    pub(super) fn poll_fleet(
        &mut self,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Instant>, Stop>> {
        let Some(fleet) = self.guard.0.fleet.clone().filter(|_| !self.is_fleet_probe) else {
            return Poll::Ready(Ok(None));
        };
        let Terms { started, deadline, waits_for_breaker, .. } = self.terms();
        let mut asking =
            self.extras.as_mut().and_then(|extras| extras.as_mut().project().asking.take());
        asking = asking.or_else(|| fleet.clone().refresh(&self.guard));
        // The table gets at most half of the call's time.
        if asking.as_mut().is_some_and(|asking| asking.as_mut().poll(cx).is_pending())
            && self
                .poll_timer(deadline.map(|at| after(started, (at - started) / 2)), cx)
                .is_pending()
        {
            *self.extras().asking = asking;
            return Poll::Pending;
        }
        let Err(wait) = fleet.admit().map(|is_probe| self.is_fleet_probe = is_probe) else {
            return Poll::Ready(Ok(None));
        };
        let again_at = Some(after(now, wait));
        let latest = earlier(deadline, Some(after(started, FLEET_BLIP)));
        if waits_for_breaker && again_at < latest {
            return Poll::Ready(Ok(again_at));
        }
        self.guard.with_gate(|gate| gate.capacity.stats.refusals += 1);
        Poll::Ready(Err(breaker_open(wait)))
    }

    /// The target has answered well.
    pub(super) fn on_health(&mut self) {
        if mem::take(&mut self.is_fleet_probe)
            && let Some(fleet) = self.guard.0.fleet.clone()
        {
            fleet.on_recovered(&self.guard);
        }
    }
}
