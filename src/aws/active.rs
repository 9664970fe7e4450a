//! One call through an attached client: its admission, and the verdict on each attempt.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::context::InterceptorContext;
use aws_smithy_runtime_api::client::retries::classifiers::RetryAction;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::{ConfigBag, Storable, StoreReplace};
use aws_smithy_types::retry::RetryConfig;
use aws_smithy_types::timeout::TimeoutConfig;

use super::alarm::Alarm;
use super::explain::Earlier;
use super::hold::Holder;
use super::options::Report;
use super::repeat::Repeatable;
use super::target::Lane;
use super::wire;
use crate::guard::run::Run;
use crate::guard::verdict::Class;
use crate::guard::{lock, now};
use crate::policy::{after, earlier};
use crate::{Error, ErrorKind, Throttle};

/// One call, kept in the SDK's config bag and dropped with it.
pub(super) struct Active(pub Mutex<State>);

pub(super) struct State {
    pub run: Run,
    pub lane: Lane,
    /// Whether the guard is shared by many tables, so that a throttle on one is no news of the rest.
    pub mixed: bool,
    pub redriven: bool,
    pub repeatable: Repeatable,
    /// The user's settings. Credential loading and reconnects depend on them during an attempt.
    pub retry: RetryConfig,
    pub timeouts: TimeoutConfig,
    pub alarm: Option<Alarm>,
    pub holder: Holder,
    /// What caused the present retry.
    pub earlier: Option<Earlier>,
    /// How the call ends, once that is known.
    pub end: Option<Error>,
    /// Whether the gate, the last time it ran, kept the call back.
    pub held: bool,
    pub report: Option<Arc<Report>>,
}

impl Storable for Active {
    type Storer = StoreReplace<Self>;
}

impl fmt::Debug for Active {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(super::steer::NAME)
    }
}

pub(super) fn state(cfg: &ConfigBag) -> Option<MutexGuard<'_, State>> {
    cfg.load::<Active>().map(|active| lock(&active.0))
}

/// Asks the guard for the next attempt. `true` if it may go at once, as most do.
pub(super) fn walk_in(cfg: &ConfigBag) -> bool {
    let Some(mut state) = state(cfg) else { return true };
    let is_in = state.run.walk_in();
    state.on_gate(is_in);
    is_in
}

/// Waits until the guard admits an attempt that could not [`walk_in`].
pub(super) async fn admit(cfg: &ConfigBag) -> Result<(), BoxError> {
    let Some(Active(state)) = cfg.load::<Active>() else { return Ok(()) };
    let admitted = poll_fn(|cx| lock(state).run.poll_turn(cx)).await;
    let Err(refusal) = admitted else {
        lock(state).on_gate(true);
        return Ok(());
    };
    let long_polling = {
        let mut state = lock(state);
        state.end = Some(refusal.clone());
        state.is_long_poll()
    };
    // A long poll is called in a loop, which an instant refusal would turn into a busy one.
    if long_polling && refusal.kind() == ErrorKind::BreakerOpen {
        let deadline = lock(state).run.deadline();
        let return_at = refusal.retry_after().map(|wait| after(now(), wait));
        tokio::time::sleep_until(earlier(return_at, deadline).unwrap_or_else(now).into()).await;
    }
    Err(refusal.into())
}

impl State {
    fn on_gate(&mut self, admitted: bool) {
        self.held = !admitted;
        if let Some(report) = &self.report {
            *lock(&report.admitted_at) = admitted.then(now);
        }
        if let Some(at) = self.run.cutoff()
            && let Some(alarm) = self.alarm.take()
        {
            alarm.set(at);
        }
    }

    /// Reports how the attempt went. `Ok(true)` means that the call goes again.
    pub fn settle(
        &mut self,
        attempt: &InterceptorContext,
        components: &RuntimeComponents,
    ) -> Result<bool, Error> {
        let timed_out = matches!(attempt.output_or_error(), Some(Err(e)) if e.is_timeout_error());
        let sdk = wire::sdk_action(attempt, components);
        let verdict = wire::verdict(self.lane, attempt, &sdk);
        let timed = !self.is_long_poll();
        let Self { run, holder, repeatable, .. } = self;
        let Some(mut verdict) = verdict else {
            match holder.upgrade() {
                Some(holder) => drop(holder.set(run.on_streaming())),
                None => run.on_success(timed),
            }
            return Ok(false);
        };
        if self.mixed && matches!(verdict.class, Class::Throttled(_)) {
            verdict.class = Class::Throttled(Throttle::Key);
        }
        verdict.quiet |= self.redriven && verdict.class == Class::Failed;
        run.resendable &= sdk != RetryAction::RetryForbidden;
        let cutoff = run.cutoff().filter(|at| *at <= now());
        let within = (verdict.class == Class::MayHaveRun).then(|| repeatable.within()).flatten();
        run.repeatable = within.is_some();
        if let Some(life) = within.filter(|life| *life < Duration::MAX) {
            run.end_within(life);
        }
        match (timed_out, cutoff) {
            (false, _) => run.on_error(verdict),
            (true, Some(_)) => run.on_cutoff(verdict),
            // The SDK's own operation timeout.
            (true, None) => Err(run.on_deadline(verdict)),
        }
        .map(|()| true)
    }

    fn is_long_poll(&self) -> bool {
        self.retry.retry_spec().is_some_and(|spec| spec.long_polling())
    }
}
