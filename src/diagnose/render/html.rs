//! The report as one page, which loads nothing and runs nothing.

use super::chart::chart;
use super::escape::escape_html;
use crate::diagnose::report::{Episode, Report};

const HEAD: &str = r#"<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Lambda throttling</title><style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2630; background: #fff; max-width: 980px; margin: 2em auto; padding: 0 1em }
h3 { margin-top: 2em; padding-top: 1em; border-top: 1px solid #d5dae0 }
figure { margin: 1em 0 } svg text { font-size: 12px; fill: #4a5561 }
.quota { stroke: #1d2630; stroke-dasharray: 6 4 } .axis { stroke: #b8bec6 }
figcaption span { display: inline-block; margin-right: 1.2em } i { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
dl { display: grid; grid-template-columns: 8em 1fr; overflow-wrap: anywhere } dt { font-weight: 600 } dd { margin: 0 }
pre { background: #f2f4f6; padding: .6em; white-space: pre-wrap; overflow-wrap: anywhere; user-select: all }
details { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td { padding: 0 .7em; text-align: right } td:nth-child(-n+2) { text-align: left }
tr:first-child, td:first-child { font-weight: 600 } tr:nth-child(5n+2) { border-top: 1px solid #d5dae0 }
</style>"#;

/// One self-contained page with each region's report, under `heading`.
pub fn html(heading: &str, reports: &[Report]) -> String {
    format!(
        "{HEAD}{}{}</html>",
        element("h1", heading),
        reports.iter().map(region).collect::<String>()
    )
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escape_html(text))
}

fn region(report: &Report) -> String {
    let mut page = element("h2", &report.title()) + &element("p", &report.summary());
    page.extend(report.gaps.iter().map(|gap| element("p", &format!("Unknown: {gap}"))));
    page.extend(report.episodes.iter().map(|one| episode(one, report.limits.quota)));
    if !report.overview.region.concurrency.is_empty() {
        page += &element("h3", "The whole span");
        page += &chart(&report.overview, &[], false, report.limits.quota);
    }
    page + &element("p", &report.cost_summary())
}

fn episode(episode: &Episode, quota: Option<u32>) -> String {
    let functions: Vec<_> = episode.functions().into_iter().map(|(name, _)| name).collect();
    let has_suspect = episode.suspects.iter().any(|suspect| functions.contains(&&suspect.function));
    let verdict: String = episode
        .verdict()
        .iter()
        .map(|(label, line)| element("dt", label) + &element("dd", line))
        .collect();
    let remedies = episode.remedies.iter().map(|remedy| {
        format!("<li>{}{}</li>", escape_html(&remedy.advice), element("pre", &remedy.command))
    });
    let row = |cells: &Vec<String>| {
        format!("<tr>{}</tr>", cells.iter().map(|cell| element("td", cell)).collect::<String>())
    };
    format!(
        "{}{}<dl>{verdict}</dl><ol>{}</ol><details><summary>The lead-up, function by function</summary><table>{}</table></details>",
        element("h3", &episode.title()),
        chart(&episode.window, &functions, has_suspect, quota),
        remedies.collect::<String>(),
        episode.table(usize::MAX).iter().map(row).collect::<String>(),
    )
}
