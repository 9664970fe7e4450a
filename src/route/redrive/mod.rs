//! Brings payloads back from a side line.

#[cfg(feature = "kinesis")]
pub(crate) mod checkpoint;
#[cfg(feature = "kinesis")]
mod kinesis;
mod pass;
#[cfg(feature = "sqs")]
mod sqs;
pub(crate) mod summary;

use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{Either, select};
use pass::Pass;

use crate::guard::settings::require;
use crate::{Envelope, Fate, Invoker, Rate, Reader, RedriveError, SettingsError, Summary};

type Filter = dyn Fn(&Envelope) -> bool + Send + Sync;
type OnFate = dyn Fn(Option<&Envelope>, Fate) + Send + Sync;

/// Reads a side line, and sends its payloads back to the function at a gentle pace.
///
/// A message leaves the side line only once the function has handled it. The
/// [manual](crate::manual::redrive) has the rest.
///
/// ```
/// use sideline::{Fate, Invoker, Redrive};
/// # use sideline::{Router, Rule, SqsSink};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let aws = sideline::sim::Aws::new();
/// # let (_, queue_url) = (aws.function("orders"), aws.queue("side").url());
/// # let (lambda, sqs) = (aws_sdk_lambda::Client::new(&aws.config()), aws_sdk_sqs::Client::new(&aws.config()));
/// # let router = Router::builder(Invoker::new(&lambda, "orders"), SqsSink::new(&sqs, &queue_url));
/// # router.divert_if(Rule::larger_than(0)).build()?.send("{}").await?;
/// let redrive = Redrive::from_sqs(&sqs, &queue_url, Invoker::new(&lambda, "orders"))
///     .reasons(["too_large"])
///     .build()?;
/// let summary = redrive.run().await?;
/// assert_eq!(summary.count(Fate::Done), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Redrive(Arc<RedriveBuilder>);

/// Builds a [`Redrive`]. A message must pass every filter to be sent back.
#[must_use]
pub struct RedriveBuilder {
    source: Source,
    invoker: Invoker,
    filters: Vec<Box<Filter>>,
    on_fate: Option<Box<OnFate>>,
    any_function: bool,
    dry_run: bool,
    max_hops: u32,
    rate: Rate,
    concurrency: usize,
    limit: u64,
    /// The envelopes that have been seen, by id. Those that are done are kept from run to run.
    /// The newer ids, and the older.
    ids: Mutex<[HashMap<String, pass::Once>; 2]>,
    reader: Reader,
}

enum Source {
    #[cfg(feature = "sqs")]
    Sqs(sqs::Source),
    #[cfg(feature = "kinesis")]
    Kinesis(kinesis::Source),
}

impl Redrive {
    /// Starts a redrive from the SQS queue at `url` to the function of `invoker`.
    #[cfg(feature = "sqs")]
    pub fn from_sqs(
        client: &aws_sdk_sqs::Client,
        url: impl AsRef<str>,
        invoker: Invoker,
    ) -> RedriveBuilder {
        RedriveBuilder::new(Source::Sqs(sqs::Source::new(client, url.as_ref())), invoker)
    }

    /// Starts a redrive from a Kinesis `stream`, by name or ARN, to the function of `invoker`.
    ///
    /// Nothing can be deleted from a stream, so `checkpoint` records what is done. Store it between
    /// runs, or the next run sends everything again.
    #[cfg(feature = "kinesis")]
    pub fn from_kinesis(
        client: &aws_sdk_kinesis::Client,
        stream: impl AsRef<str>,
        checkpoint: &crate::Checkpoint,
        invoker: Invoker,
    ) -> RedriveBuilder {
        let source = kinesis::Source::new(client, stream.as_ref(), checkpoint.clone());
        RedriveBuilder::new(Source::Kinesis(source), invoker)
    }

    /// Goes through the side line once, trying each message once.
    ///
    /// # Errors
    ///
    /// As [`run_until`](Self::run_until).
    pub async fn run(&self) -> Result<Summary, RedriveError> {
        self.run_until(std::future::pending::<()>()).await
    }

    /// As [`run`](Self::run), but once `stop` is ready it finishes the invokes that are under way
    /// and returns.
    ///
    /// # Errors
    ///
    /// If the side line cannot be read, or the function is misconfigured, down or throttling
    /// everything. What was not done is still on the side line.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing. An invoke that was under way may be repeated by the next
    /// run, and SQS messages that this one had seen stay hidden for up to 15 minutes.
    pub async fn run_until(&self, stop: impl Future) -> Result<Summary, RedriveError> {
        let pass = Pass::new(&self.0);
        let work = Box::pin(async {
            match &self.0.source {
                #[cfg(feature = "sqs")]
                Source::Sqs(queue) => queue.read(&pass).await,
                #[cfg(feature = "kinesis")]
                Source::Kinesis(stream) => stream.read(&pass).await,
            }
        });
        if let Either::Left((_, work)) = select(pin!(stop), work).await {
            pass.stop();
            work.await;
        }
        pass.finish()
    }
}

impl RedriveBuilder {
    fn new(source: Source, invoker: Invoker) -> Self {
        Self {
            source,
            invoker,
            filters: Vec::new(),
            on_fate: None,
            any_function: false,
            dry_run: false,
            max_hops: 8,
            rate: Rate::per_second(10).burst(1),
            concurrency: 4,
            limit: u64::MAX,
            ids: Mutex::default(),
            reader: Reader::new(),
        }
    }

    /// Only envelopes for which `filter` is true.
    pub fn filter(mut self, filter: impl Fn(&Envelope) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(filter));
        self
    }

    /// Only envelopes with one of these reasons.
    pub fn reasons(self, reasons: impl IntoIterator<Item: Into<String>>) -> Self {
        let reasons: Vec<String> = reasons.into_iter().map(Into::into).collect();
        self.filter(move |envelope| reasons.iter().any(|reason| reason == envelope.reason()))
    }

    /// Only payloads that were diverted at least `age` ago.
    pub fn older_than(self, age: Duration) -> Self {
        self.filter(move |envelope| envelope.time().elapsed().unwrap_or_default() >= age)
    }

    /// Only payloads that were diverted less than `age` ago.
    pub fn newer_than(self, age: Duration) -> Self {
        self.filter(move |envelope| envelope.time().elapsed().unwrap_or_default() < age)
    }

    /// Also sends payloads that were meant for a function of another name, account or region.
    pub fn any_function(mut self) -> Self {
        self.any_function = true;
        self
    }

    /// Leaves payloads that have made more than this many [hops](Envelope::hops). The default is 8.
    pub fn max_hops(mut self, hops: u32) -> Self {
        self.max_hops = hops;
        self
    }

    /// The pace of invokes. The default is ten a second, evenly spaced.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.rate = rate;
        self
    }

    /// How many invokes may be under way, from 1 to 1,000. The default is 4.
    pub fn concurrency(mut self, invokes: usize) -> Self {
        self.concurrency = invokes;
        self
    }

    /// Sends and deletes nothing. What would be sent has the fate [`Fate::WouldSend`]. A queue's
    /// messages still gain a receive count.
    pub fn dry_run(mut self) -> Self {
        self.dry_run = true;
        self
    }

    /// Ends each run after this many invokes.
    pub fn limit(mut self, invokes: u64) -> Self {
        self.limit = invokes;
        self
    }

    /// Fetches what messages point to: payloads in S3, and the records of a stream's failed batches.
    pub fn reader(mut self, reader: Reader) -> Self {
        self.reader = reader;
        self
    }

    /// Calls `hook` with each message's envelope, if it has one, and what became of it.
    pub fn on_fate(
        mut self,
        hook: impl Fn(Option<&Envelope>, Fate) + Send + Sync + 'static,
    ) -> Self {
        self.on_fate = Some(Box::new(hook));
        self
    }

    /// Makes the redrive.
    ///
    /// # Errors
    ///
    /// If the rate or the concurrency is outside its range.
    pub fn build(self) -> Result<Redrive, SettingsError> {
        self.rate.check()?;
        require((1..=1000).contains(&self.concurrency), "concurrency", "from 1 to 1,000")?;
        Ok(Redrive(Arc::new(self)))
    }
}

impl fmt::Debug for RedriveBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedriveBuilder").field("invoker", &self.invoker).finish_non_exhaustive()
    }
}
