//! `simulate`: replays a trace under a reservation, or searches for the least that is enough.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use humantime_serde::re::humantime;
use sideline::Settings;
use sideline::sim::{self, Trace};

use crate::exit::{FINDINGS, Failure, SUCCESS};
use crate::output::{print_line, progress_bar};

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
        let bar = progress_bar("{spinner} Replaying")?;
        if let Some(limit) = self.concurrency {
            let replay = sim::run(trace.replay(limit, &settings));
            drop(bar);
            print_line(&replay)?;
            return Ok(if replay.handed_back.is_empty() { SUCCESS } else { FINDINGS });
        }
        let least = sim::run(trace.least_limit(self.p99, &settings));
        drop(bar);
        let goal = humantime::format_duration(self.p99);
        match least {
            Ok((limit, replay)) => {
                print_line(format!(
                    "Reserve {limit}: the least that does every call and adds at most {goal} at p99.\n\n{replay}"
                ))?;
                Ok(SUCCESS)
            }
            Err(replay) => {
                print_line(format!(
                    "No reservation adds less than {goal} at p99. With the largest:\n\n{replay}"
                ))?;
                Ok(FINDINGS)
            }
        }
    }
}
