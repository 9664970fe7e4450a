//! One call through an attached client: its admission, and the verdict on each attempt.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::context::InterceptorContext;
use aws_smithy_runtime_api::client::retries::classifiers::RetryAction;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::{ConfigBag, Storable, StoreReplace};
use aws_smithy_types::retry::RetryConfig;
use aws_smithy_types::timeout::TimeoutConfig;

use super::attempt_timeout::AttemptTimeout;
use super::body::SlotHolder;
use super::sdk_error::EarlierAttempt;
use crate::aws::classify::{self, HOOK_NAME};
use crate::aws::idempotent::Idempotency;
use crate::aws::target::Lane;
use crate::clock::now;
use crate::guard::call_state::CallState;
use crate::guard::verdict::Class;
use crate::policy::{after, earlier};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::{Error, ErrorKind, Throttle};

pub(super) struct AttachedCall {
    pub call: CallState,
    pub lane: Lane,
    /// Whether the guard is shared by many tables, so that a throttle on one says nothing of the others.
    pub spans_tables: bool,
    pub idempotency: Idempotency,
    /// The user's settings. Credential loading and reconnects depend on them during an attempt.
    pub retry: RetryConfig,
    pub timeouts: TimeoutConfig,
    pub attempt_timeout: Option<AttemptTimeout>,
    pub slot_holder: SlotHolder,
    /// What caused the present retry.
    pub earlier: Option<EarlierAttempt>,
    /// How the call ends, once that is known.
    pub error: Option<Error>,
    /// Whether the gate kept the call back, the last time that it was asked.
    pub is_held_back: bool,
}

/// The call as it is kept in the SDK's config bag, and dropped with it.
pub(super) struct StoredCall(pub Mutex<AttachedCall>);

impl Storable for StoredCall {
    type Storer = StoreReplace<Self>;
}

impl fmt::Debug for StoredCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HOOK_NAME)
    }
}

/// `None` for a request that these hooks do not guard.
pub(super) fn attached_call(cfg: &ConfigBag) -> Option<MutexGuard<'_, AttachedCall>> {
    cfg.load::<StoredCall>().map(|stored| lock(&stored.0))
}

/// Asks the guard for the next attempt. `false` means that the call has been refused.
pub(super) fn poll_admit(cfg: &ConfigBag, cx: &mut Context<'_>) -> Poll<bool> {
    attached_call(cfg).map_or(Poll::Ready(true), |mut attached| attached.poll_admit(cx))
}

/// Waits until the guard admits the next attempt, or refuses it.
pub(super) async fn admit(cfg: &ConfigBag) -> Result<(), BoxError> {
    poll_fn(|cx| poll_admit(cfg, cx)).await;
    let (refusal, pause) = {
        let Some(attached) = attached_call(cfg) else { return Ok(()) };
        let Some(refusal) = attached.error.clone() else { return Ok(()) };
        let return_at = refusal.retry_after().map(|wait| after(now(), wait));
        // A long poll is called in a loop, which an instant refusal would turn into a busy one.
        let must_pause = attached.is_long_poll() && refusal.kind() == ErrorKind::BreakerOpen;
        let pause =
            if must_pause { earlier(return_at, attached.call.spec().last_start()) } else { None };
        (refusal, pause)
    };
    if let Some(until) = pause {
        tokio::time::sleep_until(until.into()).await;
    }
    Err(refusal.into())
}

impl AttachedCall {
    /// Reports how the attempt went. `Ok(true)` means that the call goes again.
    pub fn on_attempt_ended(
        &mut self,
        attempt: &InterceptorContext,
        components: &RuntimeComponents,
    ) -> Result<bool, Error> {
        let sdk = classify::sdk_action(attempt, components);
        let Some(mut verdict) = classify::verdict(self.lane, attempt, &sdk) else {
            match self.slot_holder.upgrade() {
                Some(holder) => drop(holder.set(self.call.on_streaming())),
                None if self.is_long_poll() => self.call.on_long_poll_success(),
                None => self.call.on_success(),
            }
            return Ok(false);
        };
        if self.spans_tables && matches!(verdict.class, Class::Throttled(_)) {
            verdict.class = Class::Throttled(Throttle::Key);
        }
        let call = &mut self.call;
        if sdk == RetryAction::RetryForbidden {
            call.forbid_resend();
        }
        if matches!(verdict.class, Class::MayHaveRun | Class::LostConnection)
            && call.spec().repeatable.is_none()
            && let Some(life) = self.idempotency.resend_window()
        {
            call.set_idempotent_for(life);
        }
        if !classify::timed_out(attempt) {
            call.on_error(verdict)?;
        } else if call.is_past_cutoff() {
            call.on_cutoff(verdict)?;
        } else {
            // The SDK's own operation timeout.
            return Err(call.on_deadline(verdict));
        }
        Ok(true)
    }

    fn poll_admit(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.error.is_some() {
            return Poll::Ready(false);
        }
        self.is_held_back = true;
        self.call.poll_admit(cx).map(|admission| {
            self.error = admission.err();
            self.is_held_back = self.error.is_some();
            if let Some(cutoff) = self.call.cutoff()
                && let Some(timeout) = self.attempt_timeout.take()
            {
                timeout.set(cutoff);
            }
            !self.is_held_back
        })
    }

    fn is_long_poll(&self) -> bool {
        self.retry.retry_spec().is_some_and(|spec| spec.long_polling())
    }
}
