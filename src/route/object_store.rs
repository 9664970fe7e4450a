//! A place for the payloads that do not fit their sink.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{AwsError, Error, S3Pointer};

pub(super) type Transfer<'a, T> = BoxFuture<'a, Result<T, Error<AwsError>>>;

pub(super) trait ObjectStore: Debug + Send + Sync {
    /// Whether the object is one that a message may point to.
    fn holds(&self, bucket: &str, key: &str) -> bool;

    /// Reads an object, unless its size is not the one expected.
    fn get<'a>(&'a self, key: &'a str, size: RangeInclusive<usize>) -> Transfer<'a, Bytes>;

    /// Stores the payload of the envelope with this `id`.
    fn put<'a>(
        &'a self,
        id: &'a str,
        payload: Bytes,
        deadline: Option<Instant>,
    ) -> Transfer<'a, S3Pointer>;
}
