//! `diagnose`: finds and explains the episodes of throttling.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::Args;
use humantime_serde::re::humantime;
use jiff::tz::TimeZone;
use serde_json::json;
use sideline::diagnose::{self, Inspector, Report, Status};
use sideline::sim::{self, Incident};

use crate::account::Account;
use crate::exit::{Failure, INCOMPLETE, SUCCESS};
use crate::inspector;
use crate::output::print_line;
use crate::runtime::block_on;

const WEEK: Duration = Duration::from_secs(7 * 86_400);

#[derive(Args)]
pub struct Diagnose {
    /// The start: an age such as 36h, or a date or time, in UTC unless it has an offset [default: 7 days before the end]
    #[arg(long, value_parser = parse_time)]
    since: Option<SystemTime>,
    /// The end, in the same forms [default: now]
    #[arg(long, value_parser = parse_time)]
    until: Option<SystemTime>,
    /// Also writes a self-contained page, with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    /// Reports on a simulated incident, and needs no account
    #[arg(long, conflicts_with_all = ["since", "until"])]
    demo: bool,
}

impl Diagnose {
    pub fn run(self, account: &Account) -> Result<u8, Failure> {
        let reports =
            if self.demo { vec![sim::run(demo())] } else { block_on(self.read(account))? };
        let heading = if self.demo {
            "SIMULATED: a made-up incident, in no real account"
        } else {
            "Lambda throttling"
        };
        if self.json {
            let mut episodes: Vec<_> = reports.iter().flat_map(|report| &report.episodes).collect();
            episodes.sort_by_key(|episode| Reverse(episode.throttles));
            let suspects: Vec<_> = episodes.iter().flat_map(|episode| &episode.suspects).collect();
            let cost: f64 = reports.iter().map(Report::cost).sum();
            print_line(
                json!({ "simulated": self.demo, "suspects": suspects, "cost_usd": cost, "regions": reports }),
            )?;
        } else {
            print_line(heading)?;
            for report in &reports {
                print_line(format_args!("\n{report}"))?;
            }
        }
        if let Some(path) = &self.html {
            std::fs::write(path, diagnose::html(heading, &reports))
                .map_err(|error| format!("{}: {error}", path.display()))?;
        }
        let is_incomplete = reports.iter().any(|report| report.status == Status::Unknown);
        Ok(if is_incomplete { INCOMPLETE } else { SUCCESS })
    }

    async fn read(&self, account: &Account) -> Result<Vec<Report>, Failure> {
        let until = self.until.unwrap_or_else(SystemTime::now);
        let since = self.since.unwrap_or(until - WEEK);
        if since >= until.min(SystemTime::now()) {
            return Err("--since must be in the past, and before --until".into());
        }
        let mut reports = Vec::new();
        for config in account.regions().await? {
            reports.push(inspector::with_progress(&config)?.diagnose(since, until).await);
        }
        Ok(reports)
    }
}

async fn demo() -> Report {
    let Incident { aws, end, .. } = Incident::run(0).await;
    Inspector::new(&aws.config()).diagnose(end - Duration::from_secs(3600), end).await
}

/// Reads a time with an offset, a date or time in UTC, or an age.
fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    let time = match text.parse::<jiff::Timestamp>().ok().or_else(in_utc) {
        Some(timestamp) => {
            let seconds = timestamp.as_second().try_into().unwrap_or(0);
            Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        }
        None => {
            let age = humantime::parse_duration(text).ok();
            age.and_then(|age| SystemTime::now().checked_sub(age))
        }
    };
    // The default start is a week earlier, and must not be before 1970.
    time.filter(|time| *time > SystemTime::UNIX_EPOCH + WEEK)
        .ok_or("give an age such as 36h, or a time such as 2026-12-24 or 2026-12-24T10:00")
}
