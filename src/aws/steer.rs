//! Drives a call's state machine from the SDK's hooks, and steers the SDK's loop by its answers.
//!
//! | Hook | Job |
//! | --- | --- |
//! | `modify_before_retry_loop` | Finds the guard and starts the call |
//! | `read_before_attempt` | Puts the user's retry and timeout settings back for the attempt |
//! | [`admit`](super::active::admit), in the auth scheme resolver | Backoff, breaker and queue |
//! | `modify_before_deserialization` | Lets a streaming body hold the slot |
//! | `modify_before_attempt_completion` | Reports the verdict, and allows one more attempt or none |
//! | `modify_before_completion` | Adds the guard's error to the SDK's |

use std::sync::{Mutex, Once, OnceLock};
use std::time::Duration;

use aws_smithy_runtime::client::retries::TokenBucket;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeDeserializationInterceptorContextMut, BeforeSerializationInterceptorContextRef,
    BeforeTransmitInterceptorContextMut, BeforeTransmitInterceptorContextRef,
    FinalizerInterceptorContextMut, InterceptorContext,
};
use aws_smithy_runtime_api::client::interceptors::{Intercept, dyn_dispatch_hint};
use aws_smithy_runtime_api::client::retries::RequestAttempts;
use aws_smithy_runtime_api::client::retries::classifiers::{
    ClassifyRetry, RetryAction, RetryClassifierPriority,
};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::{ConfigBag, Storable, StoreReplace};
use aws_smithy_types::retry::{RetryConfig, RetryMode};
use aws_smithy_types::timeout::TimeoutConfig;

use super::active::{Active, State, state};
use super::alarm::{Alarm, UNTIL_SET};
use super::explain::{Earlier, explain};
use super::hold::{Holder, add_holder};
use super::hops;
use super::options::{Stored, add_trace};
use super::repeat::Repeatable;
use super::target::Operation;
use super::wire;
use crate::guard::now;
use crate::guard::run::Run;
use crate::policy::{after, earlier};
use crate::{CallOptions, Error, ErrorKind, Guards, Verdict};

pub(super) const NAME: &str = "sideline";

/// Given as a hook's input, it is filled with the interceptor's guards.
pub(super) type WhichGuards = OnceLock<Guards>;

/// A call that was refused before it had a guard.
#[derive(Debug)]
struct Unguarded(Error);

impl Storable for Unguarded {
    type Storer = StoreReplace<Self>;
}

#[derive(Debug)]
pub(super) struct Steering {
    guards: Guards,
    /// The guard keeps the retry budget, so the SDK's must never run out.
    tokens: TokenBucket,
    complaint: Once,
}

impl Steering {
    pub fn new(guards: Guards) -> Self {
        Self { guards, tokens: TokenBucket::unlimited(), complaint: Once::new() }
    }

    fn complain(&self, state: &State, about: &str) {
        let guard = state.run.guard().name();
        self.complaint.call_once(|| {
            tracing::error!(guard, "{about}: the client was reconfigured, or the SDK has changed");
        });
    }
}

/// `timeouts`, with an attempt timeout that [starts at admission](super::alarm).
fn with_alarm(timeouts: &TimeoutConfig) -> TimeoutConfig {
    timeouts.to_builder().operation_attempt_timeout(UNTIL_SET).build()
}

#[dyn_dispatch_hint]
impl Intercept for Steering {
    fn name(&self) -> &'static str {
        NAME
    }

    fn read_before_execution(
        &self,
        context: &BeforeSerializationInterceptorContextRef<'_>,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(answer) = context.input().downcast_ref::<WhichGuards>() {
            answer.get_or_init(|| self.guards.clone());
        }
        Ok(())
    }

    fn modify_before_retry_loop(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        components: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        // Presigning sends nothing.
        let presigning =
            components.interceptors().any(|other| other.name() == "SigV4PresigningInterceptor");
        let none = CallOptions::new();
        let options = cfg.load::<Stored>().map_or(&none, |stored| &stored.0);
        if presigning || options.unsteered {
            return Ok(());
        }
        let request = context.request_mut();
        let operation = Operation::of(cfg);
        let lane = operation.lane(request);
        let resource = operation.resource(request);
        let mixed = resource.is_none() && operation.service == "DynamoDB";
        let hop = hops::of_invoke(lane, options.hops);
        let guard = operation.guard(&self.guards, resource, lane).and_then(|guard| {
            let looping = |stop| Error::new(guard.name().into(), stop, 0, false);
            hop.map_or(Ok(()), hops::check).map_err(looping).map(|()| guard)
        });
        let guard = match guard {
            Ok(guard) => guard,
            Err(refusal) => {
                cfg.interceptor_state().store_put(Unguarded(refusal.clone()));
                return Err(refusal.into());
            }
        };
        add_trace(request, options.trace.as_deref())?;
        hop.map(|count| hops::stamp(request, lane, count)).transpose()?;
        let stated = options.repeatable.or(guard.settings().values.repeatable);
        let repeatable =
            stated.map_or_else(|| Repeatable::of(operation, lane, request), Repeatable::Known);

        let timeouts = cfg.load::<TimeoutConfig>().cloned().unwrap_or_else(TimeoutConfig::disabled);
        let mut run = Run::new(guard);
        let now = now();
        let deadline = timeouts.operation_timeout().map(|time| after(now, time));
        run.end_by(earlier(deadline, options.deadline));
        run.set_priority(options.priority);
        run.start(now);
        let stated = run.attempt_timeout.into_iter().chain(timeouts.operation_attempt_timeout());
        run.attempt_timeout = stated.min().or(options.default_attempt_timeout);
        let redriven = options.redriven;
        run.wait_with(options.start_by, options.waits_for_breaker);
        run.resendable = request.body().bytes().is_some() || request.body().try_clone().is_some();

        // The adaptive mode's rate limiter would let one hot target slow all the others.
        let retry = cfg.load::<RetryConfig>().cloned().unwrap_or_else(RetryConfig::disabled);
        if run.guard().settings().values.max_attempts.is_none() {
            run.max_attempts = run.max_attempts.max(retry.max_attempts());
        }
        let is_adaptive = retry.mode() != RetryMode::Standard;
        let retry = retry.with_retry_mode(RetryMode::Standard);
        let report = options.report.clone();
        if is_adaptive {
            cfg.interceptor_state().store_put(retry.clone());
        }
        if run.has_cutoff() {
            cfg.interceptor_state().store_put(with_alarm(&timeouts));
        }
        let alarm = None;
        let holder = Holder::new();
        let earlier = None;
        let end = None;
        let held = false;
        let state = State {
            run,
            lane,
            mixed,
            redriven,
            repeatable,
            retry,
            timeouts,
            alarm,
            holder,
            earlier,
            end,
            held,
            report,
        };
        cfg.interceptor_state().store_put(Active(Mutex::new(state)));
        Ok(())
    }

    fn read_before_attempt(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let long_polling = cfg.load::<RetryConfig>().and_then(RetryConfig::retry_spec).cloned();
        let Some((retry, timeouts)) = state(cfg).map(|mut state| {
            state.alarm = Alarm::take();
            if state.alarm.is_none() && state.run.has_cutoff() {
                self.complain(&state, "attempts are not being timed");
            }
            // An operation marks itself as long polling after the call has started.
            if let Some(spec) = long_polling {
                state.retry = state.retry.clone().with_retry_spec(spec);
            }
            let retry = state.run.has_attempted();
            let timeouts = state.run.has_cutoff();
            (retry.then(|| state.retry.clone()), timeouts.then(|| state.timeouts.clone()))
        }) else {
            return Ok(());
        };
        if let Some(retry) = retry {
            cfg.interceptor_state().store_put(retry);
        }
        if let Some(timeouts) = timeouts {
            cfg.interceptor_state().store_put(timeouts);
        }
        Ok(())
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(mut state) = state(cfg) {
            state.holder = add_holder(context.response_mut().body_mut());
        }
        Ok(())
    }

    fn modify_before_attempt_completion(
        &self,
        context: &mut FinalizerInterceptorContextMut<'_>,
        components: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let Some(mut state) = state(cfg) else { return Ok(()) };
        let mut again = false;
        if state.run.is_running() {
            match state.settle(context.inner(), components) {
                Ok(goes_again) => again = goes_again,
                Err(error) => state.end = Some(error),
            }
            state.earlier = again.then(|| Earlier::of(context.inner())).flatten();
        } else if context.request().is_none() {
            self.complain(&state, "a request went out without passing the gate");
            let sdk = RetryAction::NoActionIndicated;
            let verdict = wire::verdict(state.lane, context.inner(), &sdk);
            state.end = verdict.map(|verdict| state.run.on_ungated(verdict));
        }
        // Never a large number: the credential cache loops over it.
        let attempts = cfg.load::<RequestAttempts>().map_or(1, RequestAttempts::attempts);
        let retry = state.retry.clone().with_max_attempts(attempts.saturating_add(again.into()));
        let timeouts = (again && state.run.has_cutoff()).then(|| with_alarm(&state.timeouts));
        drop(state);
        let settings = cfg.interceptor_state().store_put(retry.with_max_backoff(Duration::ZERO));
        if again {
            if let Some(response) = context.response_mut() {
                response.add_extension(Resend);
            }
            settings.store_put(self.tokens.clone());
        }
        if let Some(timeouts) = timeouts {
            settings.store_put(timeouts);
        }
        Ok(())
    }

    fn modify_before_completion(
        &self,
        context: &mut FinalizerInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let call = context.inner_mut();
        let (error, held, earlier) = match state(cfg) {
            Some(mut state) => {
                let timed_out =
                    matches!(call.output_or_error(), Some(Err(e)) if e.is_timeout_error());
                let error = match state.end.take() {
                    Some(error) => error,
                    None if timed_out => state.run.on_deadline(Verdict::not_run()),
                    None if call.is_failed() => state.run.give_up(ErrorKind::Permanent.into()),
                    None => return Ok(()),
                };
                (error, state.held, state.earlier.take())
            }
            None if let Some(Unguarded(refusal)) = cfg.load::<Unguarded>() => {
                (refusal.clone(), true, None)
            }
            None => return Ok(()),
        };
        if let Some(report) = cfg.load::<Stored>().and_then(|stored| stored.0.report.as_ref()) {
            report.error.get_or_init(|| error.clone());
        }
        explain(call, error, held, earlier, cfg);
        Ok(())
    }
}

/// Tells the SDK that whatever the guard wants to send again can be, with no delay of the SDK's.
///
/// It speaks of a response only if that carries it as a mark, so that the SDK's own reading of
/// responses, by which it replaces bad connections, stays as it was.
#[derive(Clone, Copy, Debug)]
pub struct Resend;

impl ClassifyRetry for Resend {
    fn classify_retry(&self, attempt: &InterceptorContext) -> RetryAction {
        match attempt.response().is_none_or(|response| response.extension::<Self>().is_some()) {
            true => RetryAction::server_error(),
            false => RetryAction::NoActionIndicated,
        }
    }

    fn name(&self) -> &'static str {
        NAME
    }

    fn priority(&self) -> RetryClassifierPriority {
        RetryClassifierPriority::run_after(RetryClassifierPriority::transient_error_classifier())
    }
}
