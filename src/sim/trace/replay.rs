//! Replays a trace against one function, and accounts for every call.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use aws_sdk_lambda::Client;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::read::Trace;
use crate::sim::account::Aws;
use crate::sim::lambda::execution::Execution;
use crate::sim::lambda::metrics::FunctionStats;
use crate::{ErrorKind, Invoker, Settings};

/// What came of a [replay](Trace::replay). It prints as a report.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    /// For each call that was done, the time that it took beyond its own duration, shortest first.
    pub delays: Vec<Duration>,
    /// The calls that were handed back, by cause.
    pub handed_back: BTreeMap<ErrorKind, usize>,
    /// What the function saw.
    pub function: FunctionStats,
    /// From the first arrival to the last result.
    pub elapsed: Duration,
}

impl Trace {
    /// Sends each call at its time, through a guard with `settings`, to one function whose reserved
    /// concurrency is `limit`. The guard is not told the limit.
    ///
    /// Run it in [paused time](crate::sim::run), or it takes as long as the trace.
    pub async fn replay(&self, limit: u32, settings: &Settings) -> Replay {
        let aws = Aws::new();
        let function = aws.account_limit(limit.max(1000)).function("trace");
        function.reserve(limit).handler(|payload| {
            let micros = serde_json::from_slice(payload).unwrap_or_default();
            Execution::returns("").after(Duration::from_micros(micros))
        });
        let client = crate::attach!(aws_sdk_lambda, Client::new(&aws.config()), settings);
        let invoker = Invoker::new(&client, "trace");

        let start = Instant::now();
        let mut calls = JoinSet::new();
        let mut replay = Replay::default();
        for &(arrival, duration) in self.calls() {
            sleep_until(start + arrival).await;
            let invoker = invoker.clone();
            let arrived = Instant::now();
            calls.spawn(async move {
                let result = invoker.invoke(duration.as_micros().to_string()).await;
                result.map(|_| arrived.elapsed().saturating_sub(duration)).map_err(|e| e.kind())
            });
            while let Some(Ok(result)) = calls.try_join_next() {
                replay.record(result);
            }
        }
        for result in calls.join_all().await {
            replay.record(result);
        }
        replay.delays.sort_unstable();
        Replay { function: function.stats(), elapsed: start.elapsed(), ..replay }
    }

    /// Searches for the least reserved concurrency under which every call is done, and waiting adds no
    /// more than `p99` to 99% of them. It returns that with its replay.
    ///
    /// # Errors
    ///
    /// If none is enough. This gives the replay under the largest that makes a difference.
    pub async fn least_limit(
        &self,
        p99: Duration,
        settings: &Settings,
    ) -> Result<(u32, Replay), Replay> {
        let is_enough =
            |replay: &Replay| replay.handed_back.is_empty() && replay.delay(0.99) <= Some(p99);
        let mut too_few = 0;
        let mut enough = 1;
        let mut best = self.replay(enough, settings).await;
        while !is_enough(&best) {
            if enough as usize >= self.calls().len() || best.function.throttles == 0 {
                return Err(best);
            }
            too_few = enough;
            enough *= 2;
            best = self.replay(enough, settings).await;
        }
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            let replay = self.replay(middle, settings).await;
            if is_enough(&replay) {
                enough = middle;
                best = replay;
            } else {
                too_few = middle;
            }
        }
        Ok((enough, best))
    }
}

impl Replay {
    /// The delay that this share of the done calls did not exceed, such as 0.99.
    pub fn delay(&self, share: f64) -> Option<Duration> {
        let rank = (self.delays.len() as f64 * share).ceil() as usize;
        self.delays.get(rank.saturating_sub(1)).copied()
    }

    fn record(&mut self, result: Result<Duration, ErrorKind>) {
        match result {
            Ok(delay) => self.delays.push(delay),
            Err(kind) => *self.handed_back.entry(kind).or_default() += 1,
        }
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = self.delays.len();
        let handed_back = self.handed_back.values().sum::<usize>();
        let FunctionStats { requests, throttles, executions, peak_concurrency, .. } = self.function;
        writeln!(f, "calls             {}", done + handed_back)?;
        writeln!(f, "  done            {done}")?;
        writeln!(f, "  handed back     {handed_back}")?;
        for (kind, calls) in &self.handed_back {
            writeln!(f, "    {calls}: {kind}")?;
        }
        writeln!(f, "requests          {requests}")?;
        writeln!(f, "  executed        {executions}")?;
        writeln!(f, "  throttled       {throttles}")?;
        writeln!(f, "peak concurrency  {peak_concurrency}")?;
        if let [Some(p50), Some(p99), Some(max)] = [0.5, 0.99, 1.0].map(|share| self.delay(share)) {
            let [p50, p99, max] = [p50, p99, max].map(|delay| delay.as_secs_f64());
            writeln!(f, "added delay       median {p50:.3} s, p99 {p99:.3} s, longest {max:.3} s")?;
        }
        write!(f, "simulated time    {:.1} s", self.elapsed.as_secs_f64())
    }
}
