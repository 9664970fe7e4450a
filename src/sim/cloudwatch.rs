//! CloudWatch's `GetMetricData` and `ListMetrics`, over the metrics of the Lambda model.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use ciborium::tag::Required;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::lambda::capacity::Capacity;
use super::lambda::metrics::MinuteMetrics;
use super::protocol;

const MAX_QUERIES: usize = 500;
const MAX_POINTS: usize = 100_800;
const METRICS_PER_PAGE: usize = 500;
const DAY: u64 = 86_400;

/// CBOR's tag for seconds since 1970.
type Time = Required<f64, 1>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Input {
    #[serde(default)]
    metric_data_queries: Vec<Query>,
    start_time: Option<Time>,
    end_time: Option<Time>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Query {
    id: String,
    metric_stat: serde_json::Value,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Series<'a> {
    id: &'a str,
    timestamps: Vec<Time>,
    values: Vec<f64>,
    status_code: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Page<'a> {
    metric_data_results: Vec<Series<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_token: Option<String>,
}

pub(super) fn serve(
    lambda: &Capacity,
    operation: &str,
    request: &HttpRequest,
    now: SystemTime,
) -> HttpResponse {
    let input = ciborium::from_reader::<Input, _>(protocol::body(request)).ok();
    let Some(input) = input.filter(|input| input.metric_data_queries.len() <= MAX_QUERIES) else {
        return cbor(
            400,
            json!({ "__type": "ValidationError", "message": "unreadable, or more than 500 queries" }),
        );
    };
    let skip = input.next_token.as_ref().and_then(|token| token.parse().ok()).unwrap_or(0);
    match (operation, input.start_time, input.end_time) {
        ("GetMetricData", Some(start), Some(end)) => {
            let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            let span = start.0 as u64..end.0 as u64;
            cbor(200, metric_data(lambda, &input.metric_data_queries, span, now, skip))
        }
        ("ListMetrics", ..) => cbor(200, list_metrics(lambda, skip)),
        _ => cbor(400, json!({ "__type": "NotModelled", "message": operation })),
    }
}

fn list_metrics(lambda: &Capacity, skip: usize) -> serde_json::Value {
    let with_metrics = lambda.functions.iter().filter(|(_, function)| !function.metrics.is_empty());
    let names: Vec<_> = with_metrics.map(|(name, _)| name).collect();
    let metric = |name| json!({ "Dimensions": [{ "Name": "FunctionName", "Value": name }] });
    let metrics: Vec<_> = names.iter().skip(skip).take(METRICS_PER_PAGE).map(metric).collect();
    let next = skip + METRICS_PER_PAGE;
    let next_token = (next < names.len()).then(|| next.to_string());
    json!({ "Metrics": metrics, "NextToken": next_token })
}

/// A page holds the points after the first `skip`, series by series and newest first.
fn metric_data<'a>(
    lambda: &Capacity,
    queries: &'a [Query],
    Range { start, end }: Range<u64>,
    now: u64,
    skip: usize,
) -> Page<'a> {
    let age = now.saturating_sub(start);
    let resolution = if age < 15 * DAY {
        60
    } else if age < 63 * DAY {
        300
    } else {
        3600
    };
    let start = start - start % resolution;
    let limit = skip + MAX_POINTS;
    let mut results = Vec::new();
    let mut position = 0;
    for Query { id, metric_stat: stat } in queries {
        let period =
            stat["Period"].as_u64().filter(|period| *period > 0 && period % resolution == 0);
        let mut periods: BTreeMap<u64, Vec<MinuteMetrics>> = BTreeMap::new();
        let function = stat["Metric"]["Dimensions"][0]["Value"].as_str();
        let by_minute = match function {
            Some(name) => lambda.functions.get(name).map(|function| &function.metrics),
            None => Some(&lambda.metrics),
        };
        if let Some(by_minute) = by_minute
            && let Some(period) = period
        {
            for (minute, metrics) in by_minute.range(start / 60..end.max(start).div_ceil(60)) {
                let time = minute * 60;
                let period_start = time - (time - start) % period;
                periods.entry(period_start).or_default().push(*metrics);
            }
        }
        let name = stat["Metric"]["MetricName"].as_str().unwrap_or_default();
        let points: Vec<_> = periods
            .iter()
            .rev()
            .filter_map(|(from, minutes)| Some((Required(*from as f64), statistic(name, minutes)?)))
            .collect();
        let first = position;
        let last = position + points.len();
        position = last;
        if last > skip || skip == 0 {
            let on_page = points
                .into_iter()
                .take(limit.saturating_sub(first))
                .skip(skip.saturating_sub(first));
            let (timestamps, values) = on_page.unzip();
            results.push(Series {
                id,
                timestamps,
                values,
                status_code: if last > limit { "PartialData" } else { "Complete" },
            });
        }
    }
    Page { metric_data_results: results, next_token: (position > limit).then(|| limit.to_string()) }
}

/// Each metric has one statistic here, which is the one that AWS advises for it.
fn statistic(metric: &str, minutes: &[MinuteMetrics]) -> Option<f64> {
    let sum = |field: fn(&MinuteMetrics) -> u32| {
        minutes.iter().map(|minute| f64::from(field(minute))).sum::<f64>()
    };
    let max = |field: fn(&MinuteMetrics) -> u32| minutes.iter().map(field).max().map(f64::from);
    let invocations = sum(|minute| minute.invocations);
    let value = match metric {
        "Invocations" => invocations,
        "Errors" => sum(|minute| minute.errors),
        "Throttles" => sum(|minute| minute.throttles),
        "AsyncEventsReceived" => sum(|minute| minute.async_events),
        "RecursiveInvocationsDropped" => sum(|minute| minute.loops_stopped),
        "Duration" => {
            minutes.iter().map(|minute| minute.total_ms).sum::<f64>() / invocations.max(1.0)
        }
        "ConcurrentExecutions" => max(|minute| minute.concurrency)?,
        "ClaimedAccountConcurrency" => max(|minute| minute.claimed)?,
        _ => return None,
    };
    // Lambda reports a zero only for these two, and only in a period with invocations.
    let reports_zero = invocations > 0.0 && matches!(metric, "Errors" | "Throttles");
    (value > 0.0 || reports_zero).then_some(value)
}

fn cbor(status: u16, output: impl Serialize) -> HttpResponse {
    let mut body = Vec::new();
    let status = ciborium::into_writer(&output, &mut body).map_or(500, |()| status);
    let mut response = protocol::response(status, body);
    response.headers_mut().insert("smithy-protocol", "rpc-v2-cbor");
    response
}
