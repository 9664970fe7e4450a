//! The services that can carry envelopes, a file for each.

#[cfg(feature = "kinesis")]
pub(crate) mod kinesis;
#[cfg(feature = "lambda")]
pub(crate) mod lambda;
#[cfg(feature = "sqs")]
pub(crate) mod sqs;

use std::error::Error as StdError;
use std::fmt;
use std::time::Instant;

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
#[doc(alias = "destination")]
pub trait Sink: Send + Sync + 'static {
    /// The largest body that the channel takes, in bytes.
    fn max_size(&self) -> usize;

    /// Returns `Ok` only once the channel has confirmed that it holds the parcel.
    ///
    /// The router does not retry, and drops the future at the parcel's deadline.
    fn send(&self, parcel: Parcel<'_>) -> impl Future<Output = Result<(), SinkError>> + Send;
}

/// An encoded [`Envelope`](crate::Envelope), on its way to a [`Sink`].
#[derive(Clone, Copy)]
#[non_exhaustive]
#[doc(alias = "message")]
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
