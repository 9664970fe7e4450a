//! Delays from the `backoff` crate.

use std::sync::Arc;

use super::Builder;

impl<T> Builder<T> {
    /// Takes the delays after faults from a schedule of the `backoff` crate, which `start` makes
    /// for each call that needs one.
    ///
    /// The call stops when the schedule ends or at [`max_attempts`](Self::max_attempts). Each delay
    /// is held to the [cap](Self::backoff), because that crate's jitter exceeds its own.
    ///
    /// ```
    /// let guard = sideline::Guard::builder("billing-api")
    ///     .schedule(backoff::ExponentialBackoff::default)
    ///     .build()?;
    /// # Ok::<(), sideline::SettingsError>(())
    /// ```
    pub fn schedule<B>(mut self, start: impl Fn() -> B + Send + Sync + 'static) -> Self
    where
        B: backoff::backoff::Backoff + Send + 'static,
    {
        self.settings.schedule = Some(Arc::new(move || {
            let mut schedule = start();
            schedule.reset();
            Box::new(std::iter::from_fn(move || schedule.next_backoff()))
        }));
        self
    }
}
