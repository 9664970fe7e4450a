//! Concurrency against the quota, as SVG.

use super::escape::escape_html;
use super::time::{date_and_time, time_of_day};
use crate::diagnose::window::Window;

/// A suspect is red. The largest other functions have cool colours, and the rest share one grey.
const SUSPECT: &str = "#d1495b";
const COLOURS: [&str; 6] = ["#30638e", "#5fa8d3", "#2a9d8f", "#8ac6a8", "#8d80ad", "#c9a66b"];
const OTHERS: &str = "#b8bec6";
const IDLE: &str = "#e3e6ea";
const THROTTLES: &str = "#e09f3e";

const LEFT: f64 = 56.0;
const WIDTH: f64 = 880.0;
const TOP: f64 = 16.0;
const HEIGHT: f64 = 230.0;
const THROTTLES_HEIGHT: f64 = 44.0;

/// A longer window is drawn by the maximum of several periods.
const MAX_STEPS: usize = 440;

/// One area of the chart.
struct Layer<'a> {
    name: &'a str,
    colour: &'static str,
    /// The height of its upper edge at each step.
    tops: Vec<f64>,
}

/// Stacks the concurrency of `functions`, with throttles below.
pub(super) fn chart(
    window: &Window,
    functions: &[&String],
    first_is_suspect: bool,
    quota: Option<u32>,
) -> String {
    let len = window.len();
    let layers = layers(window, functions, first_is_suspect);
    let tops = layers.iter().flat_map(|layer| &layer.tops).copied();
    let ceiling = tops.fold(f64::from(quota.unwrap_or(1).max(1)), f64::max);
    let floor = TOP + HEIGHT;
    let y = |value: f64| TOP + HEIGHT * (1.0 - value / ceiling);
    let mut svg = String::from(
        r#"<svg viewBox="0 0 960 330" role="img" aria-label="Concurrency against the quota">"#,
    );
    for Layer { name, colour, tops } in layers.iter().rev() {
        svg += &area(name, colour, tops, floor, y);
    }
    for value in [0.0, ceiling / 2.0, ceiling] {
        svg += &format!(
            r#"<text x="{}" y="{:.1}" text-anchor="end">{value:.0}</text>"#,
            LEFT - 8.0,
            y(value) + 4.0
        );
    }
    if let Some(at) = quota.map(|quota| y(quota.into())) {
        svg += &format!(
            r#"<path class="quota" d="M{LEFT} {at:.1}h{WIDTH}"/><text x="{}" y="{:.1}">quota</text>"#,
            LEFT + 4.0,
            at - 5.0
        );
    }
    let throttles = downsample(&window.region.throttles, len);
    let base = floor + 12.0 + THROTTLES_HEIGHT;
    let worst = throttles.iter().copied().fold(0.0, f64::max);
    let height =
        |count: f64| if count > 0.0 { (THROTTLES_HEIGHT * count / worst).max(2.0) } else { 0.0 };
    svg += &area("throttles", THROTTLES, &throttles, base, |count| base - height(count));
    svg += &format!(
        r#"<path class="axis" d="M{LEFT} {base}h{WIDTH}"/><text x="{}" y="{}">throttles, up to {worst:.0} a period</text>"#,
        LEFT + 4.0,
        floor + 26.0
    );
    let spans_days = window.period.as_secs() * len as u64 > 86_400;
    for index in (0..len).step_by(len.div_ceil(7).max(1)) {
        let time = window.time(index);
        let label = if spans_days { date_and_time(time) } else { time_of_day(time) };
        svg += &format!(
            r#"<text x="{:.1}" y="{}">{label}</text>"#,
            LEFT + WIDTH * index as f64 / len as f64,
            base + 18.0
        );
    }
    let key = |Layer { name, colour, .. }: &Layer<'_>| {
        format!(r#"<span><i style="background:{colour}"></i>{}</span>"#, escape_html(name))
    };
    format!(
        r#"<figure>{svg}</svg><figcaption>{}</figcaption></figure>"#,
        layers.iter().rev().map(key).collect::<String>()
    )
}

/// The areas of concurrency, lowest first.
fn layers<'a>(window: &Window, functions: &[&'a String], first_is_suspect: bool) -> Vec<Layer<'a>> {
    let region = &window.region;
    let steps = |series: &[f64]| downsample(series, window.len());
    let shown = &functions[..functions.len().min(COLOURS.len())];
    let mut layers = Vec::new();
    let mut stacked = steps(&[]);
    for (n, name) in shown.iter().enumerate().rev() {
        for (sum, own) in stacked.iter_mut().zip(steps(&window.functions[*name].concurrency)) {
            *sum += own;
        }
        let colour = if n == 0 && first_is_suspect { SUSPECT } else { COLOURS[n] };
        layers.push(Layer { name, colour, tops: stacked.clone() });
    }

    // Each function peaks at its own moment in a period, so the stack is fitted to the region's peak.
    let total = steps(&region.concurrency);
    for (step, (&stack_height, &peak)) in stacked.iter().zip(&total).enumerate() {
        if peak > 0.0 && stack_height > peak {
            for layer in &mut layers {
                layer.tops[step] *= peak / stack_height;
            }
        }
    }

    if functions.is_empty() {
        layers.push(Layer { name: "all functions", colour: COLOURS[0], tops: total });
    } else if functions.len() > shown.len() {
        layers.push(Layer { name: "others", colour: OTHERS, tops: total });
    }
    if region.claimed.iter().zip(&region.concurrency).any(|(claimed, running)| claimed > running) {
        layers.push(Layer {
            name: "reserved and idle",
            colour: IDLE,
            tops: steps(&region.claimed),
        });
    }
    layers
}

/// Reduces a series of `len` periods to at most [`MAX_STEPS`] maxima.
fn downsample(series: &[f64], len: usize) -> Vec<f64> {
    let stride = len.div_ceil(MAX_STEPS).max(1);
    let step = |n: usize| series.iter().skip(n * stride).take(stride).copied().fold(0.0, f64::max);
    (0..len.div_ceil(stride)).map(step).collect()
}

fn area(name: &str, colour: &str, values: &[f64], floor: f64, y: impl Fn(f64) -> f64) -> String {
    let step = WIDTH / values.len().max(1) as f64;
    let outline = values
        .iter()
        .map(|value| format!("V{:.1}h{step:.3}", y(*value)))
        .collect::<Vec<_>>()
        .concat();
    format!(
        r#"<path fill="{colour}" d="M{LEFT} {floor}{outline}V{floor}z"><title>{}</title></path>"#,
        escape_html(name)
    )
}
