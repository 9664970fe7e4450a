//! A bucket for the payloads that do not fit their channel.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use aws_sdk_s3::Client;
use bytes::Bytes;

use super::envelope::Content;
use crate::aws::own::own_call;
use crate::{AwsError, Envelope, Error, ErrorKind, S3Pointer};

/// A place in S3 for payloads that do not fit their side line.
///
/// A sender needs `s3:PutObject`, and a reader `s3:GetObject`. Nothing here deletes an object,
/// since a repeat of its envelope may still point to it: give the prefix a lifecycle rule that
/// outlasts the side line's retention.
#[derive(Clone, Debug)]
#[must_use]
pub struct S3Store {
    client: Client,
    bucket: Arc<str>,
    prefix: Arc<str>,
}

impl S3Store {
    /// A store in `bucket`, under the prefix `sideline/`.
    pub fn new(client: &Client, bucket: impl AsRef<str>) -> Self {
        let client = crate::attach!(aws_sdk_s3, client);
        Self { client, bucket: bucket.as_ref().into(), prefix: "sideline/".into() }
    }

    /// What each object's key starts with. The envelope's id follows.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.prefix = prefix.as_ref().into();
        self
    }

    /// The payload of `envelope`, from the envelope itself or from this store.
    ///
    /// # Errors
    ///
    /// If S3 does not give the object, or gives one of another size. A pointer to anywhere but this
    /// store's bucket and prefix is refused, so a message cannot direct a reader to other data.
    pub async fn payload(&self, envelope: &Envelope) -> Result<Bytes, Error<AwsError>> {
        let S3Pointer { bucket, key, size } = match &envelope.content {
            Content::Inline(payload) => return Ok(payload.clone()),
            Content::S3(pointer) => pointer,
        };
        if !self.holds(bucket, key) {
            return Err(self.refuse("the envelope points outside the store's bucket and prefix"));
        }
        self.get(key, *size..=*size).await
    }

    pub(super) fn holds(&self, bucket: &str, key: &str) -> bool {
        bucket == &*self.bucket
            && key.starts_with(&*self.prefix)
            && key.split('/').all(|part| part != "..")
    }

    pub(super) async fn get(
        &self,
        key: &str,
        size: RangeInclusive<usize>,
    ) -> Result<Bytes, Error<AwsError>> {
        let object =
            own_call!(&self.bucket, self.client.get_object().bucket(&*self.bucket).key(key))
                .await?;
        if object.content_length.is_some_and(|length| !size.contains(&(length as usize))) {
            return Err(self.refuse("the object is not of the size that was expected"));
        }
        object.body.collect().await.map(|body| body.into_bytes()).map_err(|error| {
            let broken = Error::new(self.bucket.clone(), ErrorKind::Fault.into(), 1, false);
            broken.with_last(Some(AwsError::client(error)))
        })
    }

    fn refuse(&self, why: &str) -> Error<AwsError> {
        AwsError::client(why).before_sending(&self.bucket)
    }

    /// Stores the payload of `envelope`, and returns the envelope with a pointer in its place.
    pub(super) async fn keep(
        &self,
        mut envelope: Envelope,
        deadline: Option<Instant>,
    ) -> Result<Envelope, Error<AwsError>> {
        let Content::Inline(payload) = envelope.content.clone() else { return Ok(envelope) };
        let bucket = self.bucket.to_string();
        let key = [&self.prefix, envelope.id()].concat();
        let put = self.client.put_object().bucket(&bucket).key(&key).body(payload.clone().into());
        // An object that nothing points to has diverted nothing.
        own_call!(&self.bucket, put, deadline).await.map_err(Error::without_effect)?;
        envelope.content = Content::S3(S3Pointer { bucket, key, size: payload.len() });
        Ok(envelope)
    }
}
