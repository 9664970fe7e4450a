//! `peek` and `redrive`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use aws_config::SdkConfig;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use humantime_serde::re::humantime;
use serde_json::json;
use sideline::{Checkpoint, Envelope, Fate, Invoker, Rate, Reader, RedriveBuilder, S3Store};

use crate::account::Account;
use crate::{FINDINGS, Failure, progress, say};

/// Past this many reasons, the rest are counted together.
const MAX_REASONS: usize = 1000;

#[derive(Args)]
struct Selection {
    /// An SQS queue's URL, or a Kinesis stream's name or ARN
    side_line: String,
    /// Only payloads with this reason
    #[arg(long, value_delimiter = ',')]
    reason: Vec<String>,
    /// Only payloads that were diverted at least this long ago, such as 10m
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only payloads that were diverted less than this long ago
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    newer_than: Option<Duration>,
    /// Stops after this many payloads
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Where in S3 messages may point to, if they do
    #[arg(long, value_name = "BUCKET[/PREFIX]")]
    store: Vec<String>,
}

#[derive(Args)]
pub struct Peek {
    #[command(flatten)]
    selection: Selection,
    /// Prints each payload as a line of JSON, and the counts on standard error
    #[arg(long)]
    payloads: bool,
}

#[derive(Args)]
pub struct Redrive {
    #[command(flatten)]
    selection: Selection,
    /// The function to send them to
    #[arg(long)]
    function: String,
    /// Also sends payloads that were meant for another function
    #[arg(long)]
    any_function: bool,
    /// Says what would be sent, and sends and deletes nothing
    #[arg(long)]
    dry_run: bool,
    /// Invokes a second
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Invokes at once
    #[arg(long, default_value_t = 4)]
    concurrency: usize,
    /// For a stream: the file that remembers what has been sent
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

type Counts = Arc<Mutex<BTreeMap<(String, Fate), u64>>>;

impl Peek {
    pub async fn run(self, account: &Account) -> Result<u8, Failure> {
        let config = account.region().await?;
        let payloads = self.payloads;
        let redrive = self
            .selection
            .open(&config, "none", &Checkpoint::new())
            .dry_run()
            .any_function()
            .max_hops(u32::MAX);
        let print = move |envelope: &Envelope, _| {
            if payloads {
                drop(say(line(envelope)))
            }
        };
        let (counts, summary) = self.selection.go(redrive, true, print).await?;
        let mut lines: Vec<_> = counts
            .iter()
            .filter(|((_, fate), _)| *fate != Fate::Filtered)
            .map(|((reason, fate), count)| match fate {
                Fate::WouldSend => format!("{count:>8}  {reason}"),
                _ => format!("{count:>8}  {reason} ({fate})"),
            })
            .collect();
        let total: u64 = counts
            .iter()
            .filter(|((_, fate), _)| *fate != Fate::Filtered)
            .map(|(_, count)| count)
            .sum();
        lines.push(format!(
            "{total:>8}  in all{}",
            if summary?.is_complete() { "" } else { ", before the run was stopped" }
        ));
        if payloads {
            eprintln!("{}", lines.join("\n"))
        } else {
            say(lines.join("\n"))?
        }
        Ok(0)
    }
}

impl Redrive {
    pub async fn run(self, account: &Account) -> Result<u8, Failure> {
        let file = self.checkpoint.as_deref();
        if !self.selection.is_queue() && file.is_none() && !self.dry_run {
            return Err(
                "a stream needs --checkpoint FILE, or the next run would send everything again"
                    .into(),
            );
        }
        let named =
            |error: Failure| format!("{}: {error}", file.unwrap_or(Path::new("")).display());
        let checkpoint = file.map(load).transpose().map_err(named)?.unwrap_or_default();
        let store = || {
            file.filter(|_| !self.dry_run)
                .map(|file| save(file, &checkpoint))
                .transpose()
                .map_err(named)
        };
        // A file that cannot be written is found out before anything is sent.
        store()?;

        let mut redrive =
            self.selection.open(&account.region().await?, &self.function, &checkpoint);
        redrive = redrive.rate(Rate::per_second(self.rate).burst(1)).concurrency(self.concurrency);
        redrive = if self.any_function { redrive.any_function() } else { redrive };
        redrive = if self.dry_run { redrive.dry_run() } else { redrive };
        let name_if_left = |envelope: &Envelope, fate: Fate| {
            if !fate.is_fine() {
                eprintln!(
                    "{:?}, for {:?}: {fate}",
                    envelope.id(),
                    envelope.function().unwrap_or_default()
                );
            }
        };
        let (counts, summary) = self.selection.go(redrive, self.dry_run, name_if_left).await?;
        store()?;
        counts.iter().try_for_each(|((reason, fate), count)| {
            say(format_args!("{count:>8}  {reason}: {fate}"))
        })?;
        let summary = summary?;
        say(&summary)?;
        let is_whole = summary.is_complete() || self.selection.limit.is_some();
        Ok(if is_whole && counts.keys().all(|(_, fate)| fate.is_fine()) { 0 } else { FINDINGS })
    }
}

impl Selection {
    fn is_queue(&self) -> bool {
        self.side_line.contains("://")
    }

    fn open(&self, config: &SdkConfig, function: &str, checkpoint: &Checkpoint) -> RedriveBuilder {
        let kinesis = aws_sdk_kinesis::Client::new(config);
        let s3 = aws_sdk_s3::Client::new(config);
        let invoker = Invoker::new(&aws_sdk_lambda::Client::new(config), function);
        let mut redrive = match self.is_queue() {
            true => sideline::Redrive::from_sqs(
                &aws_sdk_sqs::Client::new(config),
                &self.side_line,
                invoker,
            ),
            false => {
                sideline::Redrive::from_kinesis(&kinesis, &self.side_line, checkpoint, invoker)
            }
        };
        if !self.reason.is_empty() {
            redrive = redrive.reasons(&self.reason);
        }
        redrive = self.older_than.into_iter().fold(redrive, RedriveBuilder::older_than);
        redrive = self.newer_than.into_iter().fold(redrive, RedriveBuilder::newer_than);
        let reader = Reader::new()
            .kinesis(&kinesis)
            .dynamodb_streams(&aws_sdk_dynamodbstreams::Client::new(config));
        let stores = self.store.iter().map(|place| place.split_once('/').unwrap_or((place, "")));
        let reader = stores.fold(reader, |reader, (bucket, prefix)| {
            reader.store(S3Store::new(&s3, bucket).prefix(prefix))
        });
        redrive.reader(reader).limit(self.limit.unwrap_or(u64::MAX))
    }

    /// Runs until the end or an interruption, and counts by reason and fate.
    async fn go(
        &self,
        redrive: RedriveBuilder,
        is_dry: bool,
        each: impl Fn(&Envelope, Fate) + Send + Sync + 'static,
    ) -> Result<(BTreeMap<(String, Fate), u64>, Result<sideline::Summary, String>), Failure> {
        if is_dry && self.is_queue() {
            eprintln!(
                "Reading hides each message until the end, and adds one to its receive count. That counts toward maxReceiveCount, if this queue has a dead-letter queue."
            );
        }
        let counts = Counts::default();
        let bar = progress("{spinner} {pos} payloads")?;
        let tally = counts.clone();
        let redrive = redrive.on_fate(move |envelope, fate| {
            bar.inc(1);
            envelope
                .filter(|_| fate != Fate::Filtered)
                .inspect(|envelope| bar.suspend(|| each(envelope, fate)));
            let mut tally = tally.lock().unwrap_or_else(PoisonError::into_inner);
            let reason =
                envelope.filter(|_| tally.len() < MAX_REASONS).map_or("other", Envelope::reason);
            *tally
                .entry((reason.chars().take(80).flat_map(char::escape_debug).collect(), fate))
                .or_default() += 1;
        });
        let summary = redrive.build()?.run_until(interruption()?).await;
        let counts = counts.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let explain = |error: sideline::RedriveError| {
            error.error().last().map_or(error.to_string(), |last| format!("{error}: {last}"))
        };
        Ok((counts, summary.map_err(explain)))
    }
}

/// Ctrl-C, or a request to terminate.
fn interruption() -> std::io::Result<impl Future> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move {
        #[cfg(unix)]
        let terminated = terminate.recv();
        #[cfg(not(unix))]
        let terminated = std::future::pending::<()>();
        futures_util::future::select(pin!(tokio::signal::ctrl_c()), pin!(terminated)).await;
    })
}

fn line(envelope: &Envelope) -> String {
    let payload =
        match (envelope.payload().map(|bytes| (bytes, str::from_utf8(bytes))), envelope.s3()) {
            (Some((_, Ok(text))), _) => json!({ "text": text }),
            (Some((bytes, Err(_))), _) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
            (None, pointer) => json!({ "s3": pointer }),
        };
    let line = json!({ "id": envelope.id(), "reason": envelope.reason(), "function": envelope.function(), "error": envelope.error_message(), "payload": payload });
    // JSON leaves some control characters as they are, and a terminal would obey them.
    line.to_string()
        .chars()
        .map(|c| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() })
        .collect()
}

fn load(file: &Path) -> Result<Checkpoint, Failure> {
    Ok(if file.try_exists()? {
        serde_json::from_slice(&std::fs::read(file)?)?
    } else {
        Checkpoint::new()
    })
}

/// Replaces the file in one step.
fn save(file: &Path, checkpoint: &Checkpoint) -> Result<(), Failure> {
    let draft = file.with_added_extension("new");
    std::fs::write(&draft, serde_json::to_vec(checkpoint)?)?;
    Ok(std::fs::rename(draft, file)?)
}
