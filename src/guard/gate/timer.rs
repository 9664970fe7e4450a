//! The gate's own timer, for when time alone may let the next call through.
//!
//! No waiter can keep it, because a waiter may go unpolled for any length of time. It is a task that
//! sleeps once and holds no state, so a frozen process loses nothing by it.

use std::time::Instant;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

#[derive(Debug, Default)]
pub(in crate::guard) struct Timer {
    /// The runtime on which a waiter was last polled. The task is spawned there.
    runtime: Option<Handle>,
    /// Whether waiters have come from more than one runtime.
    pub has_moved: bool,
    fires_at: Option<Instant>,
    /// Whether a task has yet to be started for `fires_at`.
    is_pending: bool,
    /// Numbers the tasks, so that the end of one that was replaced is ignored.
    serial: u64,
    task: Option<AbortHandle>,
}

/// A task to start once the gate's lock is released.
pub(in crate::guard) struct TimerStart {
    runtime: Handle,
    at: Instant,
    pub serial: u64,
    replaces: Option<AbortHandle>,
}

impl Timer {
    pub fn use_current_runtime(&mut self) {
        let Ok(current) = Handle::try_current() else { return };
        if self.runtime.as_ref().is_none_or(|runtime| runtime.id() != current.id()) {
            self.has_moved |= self.runtime.replace(current).is_some();
            // The last runtime may no longer be driven.
            self.is_pending = self.fires_at.is_some();
        }
    }

    pub fn wake_by(&mut self, at: Option<Instant>) {
        if at.is_some_and(|at| self.fires_at.is_none_or(|fires_at| at < fires_at)) {
            self.fires_at = at;
            self.is_pending = true;
        }
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub fn take_start(&mut self) -> Option<TimerStart> {
        let at = self.fires_at.filter(|_| self.is_pending)?;
        let runtime = self.runtime.clone()?;
        self.is_pending = false;
        self.serial += 1;
        Some(TimerStart { runtime, at, serial: self.serial, replaces: self.task.take() })
    }

    pub fn on_started(&mut self, serial: u64, task: AbortHandle) {
        if serial == self.serial {
            self.task = Some(task);
        }
    }

    /// A task has ended. Says whether it was the present one.
    pub fn on_ended(&mut self, serial: u64, has_fired: bool) -> bool {
        let is_present = serial == self.serial;
        if is_present {
            self.fires_at = None;
            self.is_pending = false;
            if !has_fired {
                self.runtime = None;
            }
        }
        is_present
    }
}

impl TimerStart {
    /// Starts the task. `ended` hears whether it fired, or was dropped with its runtime or replaced.
    pub fn spawn(self, ended: impl FnMut(bool) + Send + 'static) -> AbortHandle {
        if let Some(replaced) = &self.replaces {
            replaced.abort();
        }
        let mut callback = Callback { ended, has_fired: false };
        let at = self.at.into();
        let task = async move {
            tokio::time::sleep_until(at).await;
            callback.fire();
        };
        self.runtime.spawn(task).abort_handle()
    }
}

struct Callback<F: FnMut(bool)> {
    ended: F,
    has_fired: bool,
}

impl<F: FnMut(bool)> Callback<F> {
    fn fire(&mut self) {
        self.has_fired = true;
        (self.ended)(true);
    }
}

impl<F: FnMut(bool)> Drop for Callback<F> {
    fn drop(&mut self) {
        if !self.has_fired {
            (self.ended)(false);
        }
    }
}
