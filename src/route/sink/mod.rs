//! The channels that carry envelopes.

#[cfg(feature = "kinesis")]
pub(crate) mod kinesis;
pub(crate) mod lambda;
#[cfg(feature = "sqs")]
pub(crate) mod sqs;

use std::error::Error as StdError;
use std::fmt;
use std::time::Instant;

use futures_util::future::BoxFuture;
use tokio::time::timeout_at;

use crate::aws::hops;
use crate::guard::now;
use crate::{AwsError, Envelope, Error, ErrorKind};

/// Why a [`Sink`] could not confirm a parcel.
pub type SinkError = Box<dyn StdError + Send + Sync>;

/// A channel that can be a side line.
///
/// ```
/// use sideline::{Parcel, Sink, SinkError};
///
/// struct Channel(tokio::sync::mpsc::Sender<String>);
///
/// impl Sink for Channel {
///     fn max_size(&self) -> usize {
///         1024 * 1024
///     }
///
///     async fn send(&self, parcel: Parcel<'_>) -> Result<(), SinkError> {
///         Ok(self.0.send(parcel.body.to_owned()).await?)
///     }
/// }
/// ```
pub trait Sink: Send + Sync + 'static {
    /// The largest body that the channel takes, in bytes.
    fn max_size(&self) -> usize;

    /// Returns `Ok` only once the channel has confirmed that it holds the parcel.
    ///
    /// The router does not retry, and drops the future at the parcel's deadline.
    fn send(&self, parcel: Parcel<'_>) -> impl Future<Output = Result<(), SinkError>> + Send;
}

/// An encoded [`Envelope`], on its way to a [`Sink`].
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Parcel<'a> {
    /// The envelope's id, by which a channel can drop repeats.
    pub id: &'a str,
    /// The payload's key, or else its function. An ordered channel keeps order within it.
    pub group: &'a str,
    /// The envelope as JSON.
    pub body: &'a str,
    /// When the send must end.
    pub deadline: Option<Instant>,
}

impl fmt::Debug for Parcel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parcel").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Keeps the sink's type out of the router's.
trait AnySink: Send + Sync {
    fn send<'a>(&'a self, parcel: Parcel<'a>) -> BoxFuture<'a, Result<(), SinkError>>;
}

impl<S: Sink> AnySink for S {
    fn send<'a>(&'a self, parcel: Parcel<'a>) -> BoxFuture<'a, Result<(), SinkError>> {
        Box::pin(Sink::send(self, parcel))
    }
}

/// A sink, and a place for what does not fit it.
pub(crate) struct Channel {
    sink: Box<dyn AnySink>,
    max_size: usize,
    #[cfg(feature = "s3")]
    pub store: Option<crate::S3Store>,
}

impl Channel {
    /// The target in errors that no guard has named.
    const NAME: &str = "side line";

    pub fn new(sink: impl Sink) -> Self {
        Self {
            max_size: sink.max_size().min(super::envelope::MAX_ENCODED),
            sink: Box::new(sink),
            #[cfg(feature = "s3")]
            store: None,
        }
    }

    pub async fn send(
        &self,
        envelope: Envelope,
        deadline: Option<Instant>,
    ) -> Result<(), Error<AwsError>> {
        let looping = |stop| Error::new(Self::NAME.into(), stop, 0, false).with_last(None);
        hops::check(envelope.hops()).map_err(looping)?;
        let sent = self.send_as_it_is(&envelope, deadline).await;
        #[cfg(feature = "s3")]
        if let (Some(store), Err(error)) = (&self.store, &sent)
            && let Some(AwsError::TooLarge { .. }) = error.last()
        {
            return self.send_as_it_is(&store.keep(envelope, deadline).await?, deadline).await;
        }
        sent
    }

    async fn send_as_it_is(
        &self,
        envelope: &Envelope,
        deadline: Option<Instant>,
    ) -> Result<(), Error<AwsError>> {
        let limit = self.max_size;
        let failure = |kind: ErrorKind, sent| {
            Error::new(Self::NAME.into(), kind.into(), u32::from(sent), sent)
        };
        let fits = |size| match size > limit {
            true => Err(AwsError::TooLarge { size, limit }.before_sending(Self::NAME)),
            false => Ok(()),
        };
        fits(envelope.payload().map_or(0, <[u8]>::len))?;
        let body = envelope.encode();
        fits(body.len())?;

        let group = envelope.key().or(envelope.function()).unwrap_or_default();
        let send = self.sink.send(Parcel { id: envelope.id(), group, body: &body, deadline });
        let sent = match deadline {
            Some(at) if at <= now() => {
                return Err(failure(ErrorKind::Deadline, false).with_last(None));
            }
            Some(at) => timeout_at(at.into(), send).await,
            None => Ok(send.await),
        };
        let sent = sent.map_err(|_| failure(ErrorKind::Deadline, true).with_last(None))?;
        sent.map_err(|error| match error.downcast() {
            Ok(ours) => *ours,
            Err(other) => {
                failure(ErrorKind::Fault, true).with_last(Some(AwsError::Client(other.into())))
            }
        })
    }
}
