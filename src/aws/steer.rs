//! Drives a call's state machine from the SDK's hooks, and steers the SDK's loop by its answers.
//!
//! | Hook | Job |
//! | --- | --- |
//! | `modify_before_retry_loop` | Finds the guard and starts the call |
//! | `read_before_attempt` | Puts the user's retry and timeout settings back for the attempt |
//! | [`admit`], in the auth scheme resolver | Backoff, breaker and queue |
//! | `modify_before_deserialization` | Lets a streaming body hold the slot |
//! | `modify_before_attempt_completion` | Reports the verdict, and allows one more attempt or none |
//! | `modify_before_completion` | Adds the guard's error to the SDK's |

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock};
use std::time::Duration;

use aws_smithy_runtime::client::retries::TokenBucket;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeDeserializationInterceptorContextMut, BeforeSerializationInterceptorContextRef,
    BeforeTransmitInterceptorContextMut, BeforeTransmitInterceptorContextRef,
    FinalizerInterceptorContextMut, InterceptorContext,
};
use aws_smithy_runtime_api::client::interceptors::{Intercept, dyn_dispatch_hint};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::retries::RequestAttempts;
use aws_smithy_runtime_api::client::retries::classifiers::{
    ClassifyRetry, RetryAction, RetryClassifierPriority,
};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::{ConfigBag, Storable, StoreReplace};
use aws_smithy_types::retry::{RetryConfig, RetryMode};
use aws_smithy_types::timeout::TimeoutConfig;

use super::alarm::{Alarm, UNTIL_SET};
use super::explain::{copy, explain, restore};
use super::hold::{Holder, add_holder};
use super::hops;
use super::options::{Report, Stored, add_trace};
use super::repeat::Repeatable;
use super::target::{Lane, Operation};
use super::wire;
use crate::guard::run::Run;
use crate::guard::verdict::Class;
use crate::guard::{lock, now};
use crate::policy::{after, earlier};
use crate::{Error, ErrorKind, Guards, Throttle, Verdict};

pub(super) const NAME: &str = "sideline";

/// Given as a hook's input, it is filled with the interceptor's guards.
pub(super) type WhichGuards = OnceLock<Guards>;

/// One call, kept in the SDK's config bag and dropped with it.
struct Active(Mutex<State>);

struct State {
    run: Run,
    lane: Lane,
    /// Whether the guard is shared by many tables, so that a throttle on one is no news of the rest.
    mixed: bool,
    redriven: bool,
    repeatable: Repeatable,
    /// The user's settings. Credential loading and reconnects depend on them during an attempt.
    retry: RetryConfig,
    timeouts: TimeoutConfig,
    alarm: Option<Alarm>,
    holder: Holder,
    /// The response that caused the present retry.
    earlier: Option<HttpResponse>,
    /// How the call ends, once that is known.
    end: Option<Error>,
    /// Whether the gate, the last time it ran, kept the call back.
    held: bool,
    report: Option<Arc<Report>>,
}

impl Storable for Active {
    type Storer = StoreReplace<Self>;
}

impl fmt::Debug for Active {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}

/// A call that was refused before it had a guard.
#[derive(Debug)]
struct Unguarded(Error);

impl Storable for Unguarded {
    type Storer = StoreReplace<Self>;
}

fn state(cfg: &ConfigBag) -> Option<MutexGuard<'_, State>> {
    cfg.load::<Active>().map(|active| lock(&active.0))
}

/// Asks the guard for the next attempt. `true` if it may go at once, as most do.
pub(super) fn walk_in(cfg: &ConfigBag) -> bool {
    let Some(mut state) = state(cfg) else { return true };
    let is_in = state.run.walk_in();
    state.on_gate(is_in);
    is_in
}

/// Waits until the guard admits the next attempt.
pub(super) async fn admit(cfg: &ConfigBag) -> Result<(), BoxError> {
    let Some(Active(state)) = cfg.load::<Active>() else { return Ok(()) };
    let admitted = poll_fn(|cx| lock(state).run.poll_admit(cx)).await;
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
    fn settle(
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
        let options = cfg.load::<Stored>().map(|stored| &stored.0);
        if presigning || options.is_some_and(|options| options.unsteered) {
            return Ok(());
        }
        let (request, operation) = (context.request_mut(), Operation::of(cfg));
        let lane = operation.lane(request);
        let resource = operation.resource(request);
        let mixed = resource.is_none() && operation.service == "DynamoDB";
        let hop = hops::of_invoke(lane, options.map_or(0, |options| options.hops));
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
        add_trace(request, options.and_then(|options| options.trace.as_deref()))?;
        hop.map(|count| hops::stamp(request, lane, count)).transpose()?;
        let stated = options.and_then(|o| o.repeatable).or(guard.settings().values.repeatable);
        let repeatable =
            stated.map_or_else(|| Repeatable::of(operation, lane, request), Repeatable::Known);

        let timeouts = cfg.load::<TimeoutConfig>().cloned().unwrap_or_else(TimeoutConfig::disabled);
        let (mut run, now) = (Run::new(guard), now());
        let deadline = timeouts.operation_timeout().map(|time| after(now, time));
        run.end_by(earlier(deadline, options.and_then(|o| o.deadline)));
        run.set_priority(options.and_then(|o| o.priority));
        run.start(now);
        let stated = run.attempt_timeout.into_iter().chain(timeouts.operation_attempt_timeout());
        run.attempt_timeout = stated.min().or(options.and_then(|o| o.default_attempt_timeout));
        let redriven = options.is_some_and(|options| options.redriven);
        run.wait_with(
            options.and_then(|options| options.start_by),
            options.is_some_and(|options| options.waits_for_breaker),
        );
        run.resendable = request.body().bytes().is_some() || request.body().try_clone().is_some();

        // The adaptive mode's rate limiter would let one hot target slow all the others.
        let retry = cfg.load::<RetryConfig>().cloned().unwrap_or_else(RetryConfig::disabled);
        let is_adaptive = retry.mode() != RetryMode::Standard;
        let retry = retry.with_retry_mode(RetryMode::Standard);
        let report = options.and_then(|options| options.report.clone());
        if is_adaptive {
            cfg.interceptor_state().store_put(retry.clone());
        }
        if run.has_cutoff() {
            cfg.interceptor_state().store_put(with_alarm(&timeouts));
        }
        let (alarm, holder, earlier, end, held) = (None, Holder::new(), None, None, false);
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
            let (retry, timeouts) = (state.run.has_attempted(), state.run.has_cutoff());
            (retry.then(|| state.retry.clone()), timeouts.then(|| state.timeouts.clone()))
        }) else {
            return Ok(());
        };
        retry.map(|retry| cfg.interceptor_state().store_put(retry));
        timeouts.map(|timeouts| cfg.interceptor_state().store_put(timeouts));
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
            state.earlier = context.response().filter(|_| again).and_then(copy);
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
            timeouts.map(|timeouts| settings.store_put(timeouts));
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
        let (error, sent) = match state(cfg) {
            Some(mut state) => {
                let timed_out =
                    matches!(call.output_or_error(), Some(Err(e)) if e.is_timeout_error());
                let error = match state.end.take() {
                    Some(error) => error,
                    None if timed_out => state.run.on_deadline(Verdict::not_run()),
                    None if call.is_failed() => state.run.give_up(ErrorKind::Permanent.into()),
                    None => return Ok(()),
                };
                let earlier = state.earlier.take().filter(|_| state.held);
                let sent = !state.held || earlier.is_some();
                if let Some(response) = earlier {
                    restore(call, response, cfg);
                }
                (error, sent)
            }
            None if let Some(Unguarded(refusal)) = cfg.load::<Unguarded>() => {
                (refusal.clone(), false)
            }
            None => return Ok(()),
        };
        if let Some(report) = cfg.load::<Stored>().and_then(|stored| stored.0.report.as_ref()) {
            report.error.get_or_init(|| error.clone());
        }
        explain(call, error, sent);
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
