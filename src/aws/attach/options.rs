//! Options for one call through an attached client.

use std::sync::Arc;
use std::time::Instant;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::BeforeSerializationInterceptorContextRef;
use aws_smithy_types::config_bag::{ConfigBag, Storable, StoreReplace};

use crate::Priority;
use crate::guard::spec::CallSpec;
use crate::policy::earlier;

/// Options for one call through an [attached](crate::attach!) client.
///
#[cfg_attr(feature = "sim", doc = "```")]
#[cfg_attr(not(feature = "sim"), doc = "```ignore")]
/// use std::time::Duration;
/// use sideline::CallOptions;
/// use tokio::time::Instant;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let aws = sideline::sim::Aws::new();
/// # aws.function("orders").faults().next(sideline::sim::Fault::LostReply);
/// # let lambda = sideline::attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(&aws.config()));
/// let options = CallOptions::new().repeatable(true).deadline(Instant::now() + Duration::from_secs(3));
/// lambda.invoke().function_name("orders").customize().interceptor(options).send().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CallOptions {
    pub(crate) deadline: Option<Instant>,
    pub(crate) priority: Option<Priority>,
    pub(crate) repeatable: Option<bool>,
    pub(crate) trace: Option<Arc<str>>,
}

impl CallOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the call by this moment, unless another deadline is sooner.
    pub fn deadline(mut self, at: impl Into<Instant>) -> Self {
        self.deadline = earlier(self.deadline, Some(at.into()));
        self
    }

    /// Says how much the call matters. The default is the [scope's](crate::Scope::priority).
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Says whether an attempt that may have run can be sent again.
    #[doc(alias = "idempotent")]
    pub fn repeatable(mut self, yes: bool) -> Self {
        self.repeatable = Some(yes);
        self
    }

    /// Sends this `X-Amzn-Trace-Id` header.
    pub fn trace(mut self, header: impl AsRef<str>) -> Self {
        self.trace = Some(header.as_ref().into());
        self
    }

    pub(crate) fn apply_to(&self, spec: &mut CallSpec) {
        spec.end_by(self.deadline);
        spec.priority = self.priority;
        spec.repeatable = self.repeatable.or(spec.repeatable);
    }
}

/// Keeps the `Storable` impl out of the public API.
#[derive(Debug)]
pub(super) struct StoredOptions(pub CallOptions);

impl Storable for StoredOptions {
    type Storer = StoreReplace<Self>;
}

impl Intercept for CallOptions {
    fn name(&self) -> &'static str {
        "sideline::CallOptions"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        cfg: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        cfg.interceptor_state().store_put(StoredOptions(self.clone()));
        Ok(())
    }
}
