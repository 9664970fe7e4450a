//! Concurrency against the quota, as SVG.

use super::Window;
use super::html::escape;
use super::text::{clock, stamp};

/// A suspect is red. The rest are calm, and the last stands for all other functions.
const SUSPECT: &str = "#d1495b";
const COLOURS: [&str; 6] = ["#30638e", "#5fa8d3", "#2a9d8f", "#8ac6a8", "#8d80ad", "#c9a66b"];
const OTHERS: &str = "#b8bec6";

const LEFT: f64 = 56.0;
const WIDTH: f64 = 880.0;
const TOP: f64 = 16.0;
const HEIGHT: f64 = 230.0;
const THROTTLES_HEIGHT: f64 = 44.0;

/// A longer window is drawn by the maximum of several periods.
const MAX_STEPS: usize = 440;

/// Stacks the concurrency of `functions`, of which the first `suspects` are, with throttles below.
pub(super) fn chart(
    window: &Window,
    functions: &[&String],
    suspects: usize,
    quota: Option<u32>,
) -> String {
    let len = window.len();
    let region = &window.region;
    let stride = len.div_ceil(MAX_STEPS).max(1);
    let steps = |series: &[f64]| -> Vec<f64> {
        let step =
            |n: usize| series.iter().skip(n * stride).take(stride).copied().fold(0.0, f64::max);
        (0..len.div_ceil(stride)).map(step).collect()
    };
    let shown = &functions[..functions.len().min(COLOURS.len())];
    let mut layers = Vec::new();
    let mut stacked = steps(&[]);
    for (n, name) in shown.iter().enumerate().rev() {
        stacked
            .iter_mut()
            .zip(steps(&window.functions[*name].concurrency))
            .for_each(|(sum, own)| *sum += own);
        layers.push((
            name.as_str(),
            if n == 0 && suspects > 0 { SUSPECT } else { COLOURS[n] },
            stacked.clone(),
        ));
    }
    // Each function peaks at its own moment in a period, so the stack is fitted to the region's peak.
    let total = steps(&region.concurrency);
    for (_, _, tops) in &mut layers {
        let fits = tops
            .iter_mut()
            .zip(&stacked)
            .zip(&total)
            .filter(|((_, all), total)| **total > 0.0 && all > total);
        fits.for_each(|((top, all), total)| *top *= total / all);
    }
    if functions.len() > shown.len() || functions.is_empty() {
        layers.push(if functions.is_empty() {
            ("all functions", COLOURS[0], total)
        } else {
            ("others", OTHERS, total)
        });
    }
    if region.claimed.iter().zip(&region.concurrency).any(|(claimed, running)| claimed > running) {
        layers.push(("reserved and idle", "#e3e6ea", steps(&region.claimed)));
    }

    let ceiling = layers
        .iter()
        .flat_map(|layer| &layer.2)
        .copied()
        .fold(f64::from(quota.unwrap_or(1).max(1)), f64::max);
    let floor = TOP + HEIGHT;
    let y = |value: f64| TOP + HEIGHT * (1.0 - value / ceiling);
    let mut svg = String::from(
        r#"<svg viewBox="0 0 960 330" role="img" aria-label="Concurrency against the quota">"#,
    );
    for (name, colour, tops) in layers.iter().rev() {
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
    let throttles = steps(&region.throttles);
    let base = floor + 12.0 + THROTTLES_HEIGHT;
    let worst = throttles.iter().copied().fold(0.0, f64::max);
    let height =
        |count: f64| if count > 0.0 { (THROTTLES_HEIGHT * count / worst).max(2.0) } else { 0.0 };
    svg += &area("throttles", "#e09f3e", &throttles, base, |count| base - height(count));
    svg += &format!(
        r#"<path class="axis" d="M{LEFT} {base}h{WIDTH}"/><text x="{}" y="{}">throttles, up to {worst:.0} a period</text>"#,
        LEFT + 4.0,
        floor + 26.0
    );
    for index in (0..len).step_by(len.div_ceil(7).max(1)) {
        let label = if window.period.as_secs() * len as u64 > 86_400 { stamp } else { clock }(
            window.time(index),
        );
        svg += &format!(
            r#"<text x="{:.1}" y="{}">{label}</text>"#,
            LEFT + WIDTH * index as f64 / len as f64,
            base + 18.0
        );
    }
    let key = |(name, colour, _): &(&str, &str, _)| {
        format!(r#"<span><i style="background:{colour}"></i>{}</span>"#, escape(name))
    };
    format!(
        r#"<figure>{svg}</svg><figcaption>{}</figcaption></figure>"#,
        layers.iter().rev().map(key).collect::<String>()
    )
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
        escape(name)
    )
}
