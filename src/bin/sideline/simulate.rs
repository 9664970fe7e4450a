//! `simulate`.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use humantime_serde::re::humantime;
use sideline::Settings;
use sideline::sim::{self, Trace};

use crate::{FINDINGS, Failure, progress, say};

#[derive(Args)]
pub struct Simulate {
    /// A CSV export of the Logs Insights query: filter @type = "REPORT" | fields @timestamp, @duration
    trace: PathBuf,
    /// The reserved concurrency to try
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,
    /// Without --concurrency: the delay that waiting may add to 99% of calls
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration, conflicts_with = "concurrency")]
    p99: Duration,
}

impl Simulate {
    pub fn run(self) -> Result<u8, Failure> {
        let path = self.trace.display();
        let file = File::open(&self.trace).map_err(|error| format!("{path}: {error}"))?;
        let trace = Trace::read(file).map_err(|error| format!("{path}: {error}"))?;
        let settings = Settings::builder().seed(1).build()?;
        let bar = progress("{spinner} Replaying")?;
        let goal = humantime::format_duration(self.p99);
        let (text, code) = match self.concurrency {
            Some(limit) => {
                let replay = sim::run(trace.replay(limit, &settings));
                (replay.to_string(), if replay.handed_back.is_empty() { 0 } else { FINDINGS })
            }
            None => match sim::run(trace.least_limit(self.p99, &settings)) {
                Ok((limit, replay)) => (
                    format!(
                        "Reserve {limit}: the least that does every call and adds at most {goal} at p99.\n\n{replay}"
                    ),
                    0,
                ),
                Err(replay) => (
                    format!(
                        "No reservation adds less than {goal} at p99. With the largest:\n\n{replay}"
                    ),
                    FINDINGS,
                ),
            },
        };
        drop(bar);
        say(text).map(|()| code)
    }
}
