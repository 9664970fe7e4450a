//! S3's `PutObject` and `GetObject`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use bytes::Bytes;
use percent_encoding::percent_decode_str;

use super::faults::Faults;
use super::protocol::{self, HttpResult};
use super::registry::Registry;
use crate::sync::{Mutex, lock};

/// A simulated bucket. Clones share it.
#[derive(Clone)]
pub struct Bucket(Arc<Shared>);

struct Shared {
    objects: Mutex<BTreeMap<String, Bytes>>,
    faults: Faults,
}

impl Bucket {
    /// Every object, by key.
    pub fn objects(&self) -> BTreeMap<String, Bytes> {
        lock(&self.0.objects).clone()
    }

    /// The faults in front of the bucket.
    pub fn faults(&self) -> &Faults {
        &self.0.faults
    }

    pub(super) fn new() -> Self {
        Self(Arc::new(Shared { objects: Mutex::default(), faults: Faults::new() }))
    }

    fn serve(&self, key: String, request: &HttpRequest) -> HttpResponse {
        let mut objects = lock(&self.0.objects);
        match (request.method(), request.body().bytes(), objects.get(&key)) {
            ("PUT", Some(body), _) => {
                objects.insert(key, Bytes::copy_from_slice(body));
                protocol::response(200, "")
            }
            ("GET", _, Some(object)) => {
                let mut response = protocol::response(200, object.clone());
                response.headers_mut().insert("content-length", object.len().to_string());
                response
            }
            ("GET", _, None) => error("NoSuchKey"),
            _ => protocol::not_modelled("this request to S3"),
        }
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bucket").finish_non_exhaustive()
    }
}

pub(super) async fn serve(buckets: &Registry<Bucket>, request: &HttpRequest) -> HttpResult {
    let path = request.uri().split('?').next().unwrap_or_default();
    let parts: Vec<_> = path.splitn(5, '/').collect();
    let [_scheme, _, _host, name, key] = parts[..] else { return Ok(error("NoSuchBucket")) };
    let Some(bucket) = buckets.get(name) else { return Ok(error("NoSuchBucket")) };
    let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
    bucket.faults().apply(async { bucket.serve(key, request) }).await
}

fn error(code: &str) -> HttpResponse {
    protocol::response(404, format!("<Error><Code>{code}</Code></Error>"))
}
