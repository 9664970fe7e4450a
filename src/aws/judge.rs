//! One unguarded attempt, with its verdict, for a caller that runs the guard itself.

use std::error::Error as StdError;
use std::sync::{Arc, OnceLock};

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeSerializationInterceptorContextRef, BeforeTransmitInterceptorContextMut,
    FinalizerInterceptorContextRef,
};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_smithy_types::retry::{RetryConfig, RetryMode};

use super::batcher::Miss;
use super::options::{Stored, add_trace};
use super::target::Lane;
use super::wire;
use crate::{AwsError, CallOptions, Verdict};

/// An interceptor that holds a request to one attempt, past any guard, and notes the verdict.
#[derive(Clone, Debug, Default)]
pub(crate) struct Judge(Arc<OnceLock<Verdict>>);

impl Judge {
    pub fn miss<E>(&self, failure: SdkError<E, HttpResponse>) -> Miss
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
    {
        let verdict = self.0.get().copied().unwrap_or(Verdict::permanent());
        Miss { verdict, error: AwsError::from_sdk(failure) }
    }
}

impl Intercept for Judge {
    fn name(&self) -> &'static str {
        "sideline::Judge"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        cfg.interceptor_state()
            .store_put(Stored(CallOptions { unsteered: true, ..CallOptions::new() }));
        Ok(())
    }

    fn modify_before_retry_loop(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        add_trace(context.request_mut(), None)?;
        let retry = cfg.load::<RetryConfig>().cloned();
        cfg.interceptor_state()
            .store_or_unset(retry.map(|r| r.with_retry_mode(RetryMode::Standard)));
        Ok(())
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        components: &RuntimeComponents,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let sdk = wire::sdk_action(context.inner(), components);
        if let Some(verdict) = wire::verdict(Lane::Write, context.inner(), &sdk) {
            self.0.get_or_init(|| verdict);
        }
        // Only now, because the time that credentials get to load depends on it.
        cfg.interceptor_state().store_put(RetryConfig::disabled());
        Ok(())
    }
}
