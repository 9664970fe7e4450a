//! Reads an account. Nothing here changes it.

mod metrics;
mod throttling;
mod wiring;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_sdk_lambda::types::FunctionConfiguration;
use aws_types::SdkConfig;

use super::{Audit, Report};
use crate::aws::own::own_call;
use crate::guard::connect::causes;
use crate::guard::lock;
use crate::{AwsError, Error, Settings, attach};

/// A listing is given up after this many pages: 50,000 functions, or more of anything else.
const MAX_PAGES: usize = 1000;

/// How many functions are asked about at once. Lambda's control plane takes about 15 requests a second.
const AT_ONCE: usize = 4;

type Progress = dyn Fn(&str, usize, usize) + Send + Sync;

/// Reads one region of an account, to diagnose it or to audit its wiring.
///
/// What cannot be read, for a denied permission or any other reason, is named in the result's
/// `gaps`, and spares the rest.
#[derive(Clone)]
#[must_use]
pub struct Inspector {
    config: SdkConfig,
    lambda: aws_sdk_lambda::Client,
    cloudwatch: aws_sdk_cloudwatch::Client,
    sqs: aws_sdk_sqs::Client,
    kinesis: aws_sdk_kinesis::Client,
    progress: Arc<Progress>,
}

impl Inspector {
    /// An inspector of the region of `config`.
    pub fn new(config: &SdkConfig) -> Self {
        let settings =
            Settings::builder().patience(Duration::from_secs(15)).build().unwrap_or_default();
        Self {
            config: config.clone(),
            lambda: attach!(aws_sdk_lambda, aws_sdk_lambda::Client::new(config), &settings),
            cloudwatch: attach!(
                aws_sdk_cloudwatch,
                aws_sdk_cloudwatch::Client::new(config),
                &settings
            ),
            sqs: attach!(aws_sdk_sqs, aws_sdk_sqs::Client::new(config), &settings),
            kinesis: attach!(aws_sdk_kinesis, aws_sdk_kinesis::Client::new(config), &settings),
            progress: Arc::new(|_, _, _| ()),
        }
    }

    /// Calls `hook` with what is being read, the steps of it that are done, and how many there are.
    pub fn on_progress(self, hook: impl Fn(&str, usize, usize) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(hook), ..self }
    }

    /// Finds and explains the throttling between two times, within the 455 days that CloudWatch keeps.
    pub async fn diagnose(&self, since: SystemTime, until: SystemTime) -> Report {
        Box::pin(Survey::new(self).diagnose(since, until)).await
    }

    /// Audits the wiring of these functions, or of all if none is named.
    pub async fn check(&self, functions: &[String]) -> Audit {
        Box::pin(Survey::new(self).check(functions)).await
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inspector").field(&self.config.region()).finish()
    }
}

/// One run of an inspector.
struct Survey<'a> {
    aws: &'a Inspector,
    /// For each action or subject, the first thing that went wrong with it.
    gaps: Mutex<BTreeMap<String, String>>,
    /// `GetMetricData` requests, and the metrics in them.
    bill: Mutex<(u32, u32)>,
}

/// Collects the `$items` of every page of a listing. `None`, with a gap noted, if one cannot be read.
macro_rules! list {
    ($survey:expr, $action:expr, $operation:expr, $set_token:ident, $token:ident, $items:ident) => {
        async {
            let mut all = Vec::new();
            let mut token = None;
            for _ in 0..$crate::diagnose::read::MAX_PAGES {
                let page = $survey.known(
                    $action,
                    own_call!($action, $operation.$set_token(token.take())).await,
                )?;
                all.extend_from_slice(page.$items());
                token = page.$token.filter(|token| !token.is_empty());
                if token.is_none() {
                    return Some(all);
                }
            }
            $survey.gap($action, "has too many pages");
            None
        }
    };
}

use list;

impl<'a> Survey<'a> {
    fn new(aws: &'a Inspector) -> Self {
        Self { aws, gaps: Mutex::default(), bill: Mutex::default() }
    }

    fn region(&self) -> String {
        self.aws.config.region().map(ToString::to_string).unwrap_or_default()
    }

    fn gap(&self, subject: &str, problem: impl fmt::Display) {
        lock(&self.gaps).entry(subject.into()).or_insert_with(|| format!("{subject} {problem}"));
    }

    fn gaps(&self) -> Vec<String> {
        lock(&self.gaps).values().cloned().collect()
    }

    /// The output of `action`, or else a gap that names it.
    fn known<T>(&self, action: &str, result: Result<T, Error<AwsError>>) -> Option<T> {
        let note = |error: Error<AwsError>| match error.last() {
            Some(AwsError::Service { code: Some(code), .. }) if code.contains("AccessDenied") => {
                self.gap(action, "was denied")
            }
            _ => {
                let kind = format!("failed: {}", error.kind());
                self.gap(
                    action,
                    causes(&error).skip(1).fold(kind, |text, cause| format!("{text}: {cause}")),
                );
            }
        };
        result.map_err(note).ok()
    }

    async fn functions(&self) -> Option<Vec<FunctionConfiguration>> {
        list!(
            self,
            "lambda:ListFunctions",
            self.aws.lambda.list_functions(),
            set_marker,
            next_marker,
            functions
        )
        .await
    }

    async fn reservation(&self, name: &str) -> Option<Option<u32>> {
        let action = "lambda:GetFunctionConcurrency";
        let output =
            own_call!(action, self.aws.lambda.get_function_concurrency().function_name(name)).await;
        // A deleted function, or a Lambda@Edge replica, still has metrics.
        if is_absent(&output) || name.contains('.') {
            return Some(None);
        }
        Some(self.known(action, output)?.reserved_concurrent_executions.map(whole))
    }
}

fn is_absent<T>(result: &Result<T, Error<AwsError>>) -> bool {
    matches!(
        result.as_ref().err().and_then(Error::last),
        Some(AwsError::Service { status: 404, .. })
    )
}

fn whole(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}
