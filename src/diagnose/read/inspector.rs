//! The public entry to reading an account.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use aws_types::SdkConfig;

use super::clients::Clients;
use super::inspection::{Inspection, Progress};
use crate::diagnose::audit::Audit;
use crate::diagnose::report::Report;

/// Reads one region of an account, to diagnose it or to audit its wiring.
///
/// What cannot be read, for a denied permission or any other reason, is named in the result's
/// `gaps`, and spares the rest.
#[derive(Clone)]
#[must_use]
pub struct Inspector {
    clients: Clients,
    progress: Arc<Progress>,
}

impl Inspector {
    /// An inspector of the region of `config`.
    pub fn new(config: &SdkConfig) -> Self {
        Self { clients: Clients::new(config), progress: Arc::new(|_, _, _| ()) }
    }

    /// Calls `hook` with what is being read, the steps of it that are done, and how many there are.
    pub fn on_progress(self, hook: impl Fn(&str, usize, usize) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(hook), ..self }
    }

    /// Finds and explains the throttling between two times, within the 455 days that CloudWatch keeps.
    pub async fn diagnose(&self, since: SystemTime, until: SystemTime) -> Report {
        Box::pin(Inspection::new(&self.clients, &*self.progress).diagnose(since, until)).await
    }

    /// Audits the wiring of these functions, or of all if none is named.
    pub async fn check(&self, functions: &[String]) -> Audit {
        Box::pin(Inspection::new(&self.clients, &*self.progress).check(functions)).await
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inspector").field(&self.clients.config.region()).finish()
    }
}
