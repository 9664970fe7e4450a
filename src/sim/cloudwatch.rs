//! CloudWatch's `GetMetricData` and `ListMetrics`, over the metrics of the Lambda model.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use ciborium::tag::Required;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::capacity::Capacity;
use super::meter::Minute;
use super::wire;

const MAX_QUERIES: usize = 500;
const MAX_POINTS: usize = 100_800;
const METRICS_A_PAGE: usize = 500;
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
    let input = ciborium::from_reader::<Input, _>(wire::body(request)).ok();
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
            cbor(
                200,
                metric_data(
                    lambda,
                    &input.metric_data_queries,
                    start.0 as u64,
                    end.0 as u64,
                    now,
                    skip,
                ),
            )
        }
        ("ListMetrics", ..) => {
            let names = Vec::from_iter(
                lambda
                    .functions
                    .iter()
                    .filter(|(_, slots)| !slots.meter.is_empty())
                    .map(|(name, _)| name),
            );
            let metric =
                |name| json!({ "Dimensions": [{ "Name": "FunctionName", "Value": name }] });
            let metrics: Vec<_> =
                names.iter().skip(skip).take(METRICS_A_PAGE).map(metric).collect();
            let next = Some(skip + METRICS_A_PAGE).filter(|next| *next < names.len());
            cbor(200, json!({ "Metrics": metrics, "NextToken": next.map(|next| next.to_string()) }))
        }
        _ => cbor(400, json!({ "__type": "NotModelled", "message": operation })),
    }
}

/// A page holds the points after the first `skip`, series by series and newest first.
fn metric_data<'a>(
    lambda: &Capacity,
    queries: &'a [Query],
    start: u64,
    end: u64,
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
        let mut periods: BTreeMap<u64, Vec<Minute>> = BTreeMap::new();
        let function = stat["Metric"]["Dimensions"][0]["Value"].as_str();
        if let Some(meter) =
            function.map_or(Some(&lambda.meter), |name| Some(&lambda.functions.get(name)?.meter))
        {
            for (minute, metrics) in meter.range(start / 60..end.max(start).div_ceil(60)) {
                let from = period.map(|period| minute * 60 - (minute * 60 - start) % period);
                from.into_iter().for_each(|from| periods.entry(from).or_default().push(*metrics));
            }
        }
        let name = stat["Metric"]["MetricName"].as_str().unwrap_or_default();
        let points: Vec<_> = periods
            .iter()
            .rev()
            .filter_map(|(from, minutes)| Some((Required(*from as f64), value(name, minutes)?)))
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
fn value(metric: &str, minutes: &[Minute]) -> Option<f64> {
    let sum = |field: fn(&Minute) -> u32| {
        minutes.iter().map(|minute| f64::from(field(minute))).sum::<f64>()
    };
    let max = |field: fn(&Minute) -> u32| minutes.iter().map(field).max().map(f64::from);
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
    (value > 0.0 || (invocations > 0.0 && matches!(metric, "Errors" | "Throttles")))
        .then_some(value)
}

fn cbor(status: u16, output: impl Serialize) -> HttpResponse {
    let mut body = Vec::new();
    let status = ciborium::into_writer(&output, &mut body).map_or(500, |()| status);
    let mut response = wire::response(status, body);
    response.headers_mut().insert("smithy-protocol", "rpc-v2-cbor");
    response
}
