//! The main line and its side line.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::envelope::{Cause, Draft};
use super::side_line::Ruling;
use crate::aws::options::Report;
use crate::guard::settings::require;
use crate::guard::{lock, now};
use crate::policy::{after, before, earlier};
use crate::{
    AwsError, Error, ErrorKind, Invoker, Receipt, Reply, Request, Routed, Rule, Scope,
    SettingsError, SideLine, Sink, Unsent,
};

/// By default the side line gets this share of a send's time, up to `LONGEST_MARGIN`.
const MARGIN_SHARE: u32 = 5;
const LONGEST_MARGIN: Duration = Duration::from_secs(1);

type HandBack = dyn Fn(&Error<AwsError>) -> bool + Send + Sync;

/// Sends each payload to a function or to its side line. Clones are cheap and learn together.
///
/// The [manual](crate::manual::side_line) says what is diverted.
///
/// ```
/// use sideline::{Envelope, Invoker, Routed, Router, Rule, SqsSink};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let aws = sideline::sim::Aws::new();
/// # let (_, queue) = (aws.function("orders"), aws.queue("side"));
/// # let (lambda, sqs) = (aws_sdk_lambda::Client::new(&aws.config()), aws_sdk_sqs::Client::new(&aws.config()));
/// let router = Router::builder(Invoker::new(&lambda, "orders"), SqsSink::new(&sqs, queue.url()))
///     .divert_if(Rule::larger_than(4))
///     .build()?;
/// assert!(matches!(router.send("[1]").await?, Routed::Invoked(_)));
/// assert!(matches!(router.send("[1, 2]").await?, Routed::Diverted(_)));
/// assert_eq!(Envelope::decode(&queue.messages()[0])?.payload(), Some(&b"[1, 2]"[..]));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Router(Arc<RouterBuilder>);

/// Builds a [`Router`].
#[must_use]
pub struct RouterBuilder {
    invoker: Invoker,
    side_line: SideLine,
    hand_back: Option<Box<HandBack>>,
    deadline: Option<Duration>,
    margin: Option<Duration>,
}

impl RouterBuilder {
    /// Diverts the payloads that `rule` picks out. The first rule that matches names the reason.
    pub fn divert_if(mut self, rule: Rule) -> Self {
        self.side_line = self.side_line.divert_if(rule);
        self
    }

    /// Says whose payload each is, such as a tenant's or a device's. See [`SideLine::key_by`].
    pub fn key_by(
        mut self,
        key: impl Fn(&Request) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.side_line = self.side_line.key_by(key);
        self
    }

    /// Hands back the payloads whose error on the main line matches, instead of diverting them.
    pub fn hand_back_if(
        mut self,
        predicate: impl Fn(&Error<AwsError>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.hand_back = Some(Box::new(predicate));
        self
    }

    /// Diverts nothing, and calls `report` once with each request that would be diverted and its
    /// reason. Every payload goes to the function, and those that fail are handed back.
    pub fn dry_run(mut self, report: impl Fn(&Request, &str) + Send + Sync + 'static) -> Self {
        self.side_line = self.side_line.dry_run(report);
        self
    }

    /// Keeps payloads that do not fit the sink in `store`, and diverts a pointer to them.
    #[cfg(feature = "s3")]
    pub fn overflow(mut self, store: crate::S3Store) -> Self {
        self.side_line = self.side_line.overflow(store);
        self
    }

    /// The time that each send has, on both lines together. The default is none.
    pub fn deadline(mut self, time: Duration) -> Self {
        self.deadline = Some(time);
        self
    }

    /// How long before a send's deadline the main line gives up, so that there is time to divert.
    /// The default is a fifth of the time that the send has, and at most 1 s.
    pub fn margin(mut self, time: Duration) -> Self {
        self.margin = Some(time);
        self
    }

    /// Makes the router.
    ///
    /// # Errors
    ///
    /// If a rule judges keys and there is no [`key_by`](Self::key_by), or if the margin leaves
    /// the main line no time.
    pub fn build(self) -> Result<Router, SettingsError> {
        self.side_line.check()?;
        let leaves_time = self.deadline.is_none_or(|time| time > self.margin.unwrap_or_default());
        require(leaves_time, "deadline", "longer than `margin`, and not zero")?;
        Ok(Router(Arc::new(self)))
    }
}

impl fmt::Debug for RouterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouterBuilder").field("invoker", &self.invoker).finish_non_exhaustive()
    }
}

impl Router {
    /// Starts a router with `invoker` as its main line and `sink` as its side line.
    pub fn builder(invoker: Invoker, sink: impl Sink) -> RouterBuilder {
        RouterBuilder {
            invoker,
            side_line: SideLine::new(sink),
            hand_back: None,
            deadline: None,
            margin: None,
        }
    }

    /// Invokes the function with `request`, or diverts it.
    ///
    /// # Errors
    ///
    /// The payload is handed back if the function may have run and it is not repeatable, if the
    /// function is misconfigured, or if the side line does not confirm it.
    ///
    /// # Cancel safety
    ///
    /// The payload of a dropped send may have run, may be on the side line, or neither. Keep it
    /// until the send returns. Other sends, even those in the same batch, are not affected.
    pub async fn send(&self, request: impl Into<Request>) -> Result<Routed, Unsent> {
        let setup = &*self.0;
        let request = request.into();
        let given = earlier(request.options.deadline, Scope::current().deadline);
        let deadline = earlier(given, setup.deadline.map(|time| after(now(), time)));
        let RouterBuilder { invoker, side_line, .. } = setup;
        let mut ruling = side_line.rule_on(&request, || invoker.guard().ok()?.crowd());
        let (reason, error) = match ruling.reason.take() {
            Some(reason) => (reason, None),
            None => match self.invoke(request.clone(), &ruling, deadline).await {
                Ok(reply) => return Ok(Routed::Invoked(reply)),
                Err(error) => match self.reason_for(&request, &error) {
                    Some(reason) if side_line.takes(&request, reason, &mut ruling) => {
                        (reason.into(), Some(error))
                    }
                    _ => return Err(Unsent::new(request, error, None)),
                },
            },
        };
        let draft = Draft {
            reason: reason.to_string(),
            function: invoker.function.to_string(),
            qualifier: invoker.version().map(Into::into),
            key: ruling.key,
            attempts: error.as_ref().map_or(0, Error::attempts),
            may_have_run: error.as_ref().is_some_and(Error::may_have_run),
            error: error.as_ref().map(Cause::of),
            ..Draft::default()
        };
        let envelope = draft.around(&request);
        let receipt = Receipt { id: envelope.id().into(), reason, error: error.map(Box::new) };
        match side_line.send(envelope, deadline).await {
            Ok(()) => Ok(Routed::Diverted(receipt)),
            Err(error) => Err(Unsent::new(request, error, Some(receipt))),
        }
    }

    async fn invoke(
        &self,
        mut request: Request,
        ruling: &Ruling,
        deadline: Option<Instant>,
    ) -> Result<Reply, Error<AwsError>> {
        let setup = &*self.0;
        let give_up = deadline.map(|at| {
            let share = || ((at - now()) / MARGIN_SHARE).min(LONGEST_MARGIN);
            before(at, setup.margin.unwrap_or_else(share))
        });
        // An attempt that is cut short can be diverted only if it is repeatable.
        let may_cut = deadline.is_some() && self.is_repeatable(&request);
        request.options.deadline = if may_cut { give_up } else { deadline };
        request.options.start_by = give_up;
        let Some((watch, key)) = setup.side_line.watch(ruling) else {
            return setup.invoker.invoke(request).await;
        };
        let size = request.payload.len();
        let report = Arc::<Report>::default();
        request.options.report = Some(report.clone());
        let went_well = |result: &Result<_, Error<_>>| match result {
            Ok(_) => Some(true),
            Err(error) => (error.kind() == ErrorKind::Failed).then_some(false),
        };
        watch
            .follow(
                key,
                size,
                setup.invoker.invoke(request),
                || *lock(&report.admitted_at),
                went_well,
            )
            .await
    }

    fn is_repeatable(&self, request: &Request) -> bool {
        let setting = || self.0.invoker.guard().ok()?.settings().values.repeatable;
        request.options.repeatable.or_else(setting).unwrap_or(false)
    }

    /// Why a payload that ended in `error` belongs on the side line, if it does.
    fn reason_for(&self, request: &Request, error: &Error<AwsError>) -> Option<&'static str> {
        let reason = match error.kind() {
            ErrorKind::Failed => "function_error",
            _ if error.may_have_run() && !self.is_repeatable(request) => return None,
            ErrorKind::Permanent => error.last()?.objection_to_payload()?,
            ErrorKind::BreakerOpen => "breaker_open",
            ErrorKind::Full => "queue_full",
            ErrorKind::Deadline => "deadline",
            ErrorKind::Stalled => "stalled",
            ErrorKind::Timeout => "timeout",
            ErrorKind::Fault => "fault",
        };
        self.0.hand_back.as_ref().is_none_or(|predicate| !predicate(error)).then_some(reason)
    }
}
