//! The state of one run of an inspector: what could not be read, and what the reads cost.

use std::collections::BTreeMap;
use std::fmt;

use super::clients::Clients;
use crate::sync::{Mutex, lock};
use crate::transport_error::causes;
use crate::{AwsError, Error};

/// Hears what is being read, the steps of it that are done, and how many there are.
pub(super) type Progress = dyn Fn(&str, usize, usize) + Send + Sync;

/// One run of an inspector. The other files of this folder add its reads.
pub(super) struct Inspection<'a> {
    pub aws: &'a Clients,
    pub progress: &'a Progress,
    /// For each action or subject, the first thing that went wrong with it.
    gaps: Mutex<BTreeMap<String, String>>,
    pub billed: Mutex<BilledReads>,
}

/// `GetMetricData` requests, and the metrics in them, which CloudWatch charges for.
#[derive(Clone, Copy, Default)]
pub(super) struct BilledReads {
    pub requests: u32,
    pub metrics: u32,
}

impl<'a> Inspection<'a> {
    pub fn new(aws: &'a Clients, progress: &'a Progress) -> Self {
        Self { aws, progress, gaps: Mutex::default(), billed: Mutex::default() }
    }

    pub fn region(&self) -> String {
        self.aws.config.region().map(ToString::to_string).unwrap_or_default()
    }

    pub fn record_gap(&self, subject: &str, problem: impl fmt::Display) {
        lock(&self.gaps).entry(subject.into()).or_insert_with(|| format!("{subject} {problem}"));
    }

    pub fn gaps(&self) -> Vec<String> {
        lock(&self.gaps).values().cloned().collect()
    }

    /// The output of `action`, or else a gap that names it.
    pub fn ok_or_gap<T>(&self, action: &str, result: Result<T, Error<AwsError>>) -> Option<T> {
        let error = match result {
            Ok(output) => return Some(output),
            Err(error) => error,
        };
        match error.last() {
            Some(AwsError::Service { code: Some(code), .. }) if code.contains("AccessDenied") => {
                self.record_gap(action, "was denied");
            }
            _ => {
                let mut problem = format!("failed: {}", error.kind());
                for cause in causes(&error).skip(1) {
                    problem += &format!(": {cause}");
                }
                self.record_gap(action, problem);
            }
        }
        None
    }
}
