//! Names the wall that an episode hit, the function that drove into it, and why.

use std::collections::BTreeMap;

use super::window::{at, mean, median, most, sum};
use super::{Cause, Episode, Limits, Suspect, Usage, Wall, Window, episodes};

/// A limit counts as reached at this share, since metrics are sampled.
const REACHED: f64 = 0.95;

/// Requests a second for each unit of concurrency.
pub(super) const RATE_PER_SLOT: f64 = 10.0;

/// The environments that one function can gain at once.
const SCALING_BURST: f64 = 1000.0;

/// A figure has risen if it is this multiple of its usual value.
const RISEN: f64 = 1.3;

/// One moment of a window, and the time before it.
pub(super) struct Scene<'a> {
    pub window: &'a Window,
    pub limits: &'a Limits,
    /// The periods before it in which the region was in use.
    pub before: Vec<usize>,
    /// The periods of the trouble.
    pub during: Vec<usize>,
}

impl Window {
    /// Explains what began in the period at `index`.
    pub fn explain(self, index: usize, limits: &Limits) -> Episode {
        let region = &self.region;
        let index = index.min(self.len());
        let is_in =
            |runs: Vec<std::ops::Range<usize>>| runs.into_iter().find(|run| run.contains(&index));
        let throttling = is_in(episodes::throttling(region));
        let surge = is_in(episodes::error_surges(region));
        let end = throttling.as_ref().or(surge.as_ref()).map_or(index + 1, |run| run.end);
        let is_throttled = |index: &usize| sum(&region.throttles, &[*index]) > 0.0;
        let scene = Scene {
            window: &self,
            limits,
            before: (0..index)
                .filter(|n| sum(&region.concurrency, &[*n]) + sum(&region.invocations, &[*n]) > 0.0)
                .collect(),
            during: (index..end).filter(|n| throttling.is_none() || is_throttled(n)).collect(),
        };

        let (wall, mut evidence, hit) = match throttling {
            Some(_) => scene.wall(),
            None if scene.is_quota_reached() => {
                (Some(Wall::AccountQuota), scene.quota_evidence(), Vec::new())
            }
            None if surge.is_some() && !region.throttles.is_empty() => {
                let errors = sum(&region.errors, &scene.during);
                (
                    Some(Wall::InsideTheCode),
                    vec![format!("Lambda throttled nothing, and there were {errors:.0} errors.")],
                    Vec::new(),
                )
            }
            None => (None, Vec::new(), Vec::new()),
        };
        evidence.extend(scene.throttled().take(5).map(|(name, usage)| {
            let throttles = sum(&usage.throttles, &scene.during);
            let runs = sum(&usage.invocations, &scene.during);
            let share = format!(", {:.0}% of its requests", 100.0 * throttles / (throttles + runs));
            format!(
                "{name} had {throttles:.0} throttles{}.",
                if usage.invocations.is_empty() { "" } else { &share }
            )
        }));
        let suspects = wall.map(|wall| scene.suspects(wall, &hit, index)).unwrap_or_default();
        let is_cleared = |name: &&String| suspects.iter().all(|suspect| suspect.function != **name);
        let is_large =
            |usage| limits.quota.is_some_and(|quota| scene.usual(usage) >= f64::from(quota) / 10.0);
        let large = self.functions.iter().filter(|(_, usage)| is_large(&usage.concurrency));
        let victims: Vec<_> =
            scene.throttled().map(|(name, _)| name).filter(is_cleared).cloned().collect();
        Episode {
            at: self.time(index),
            until: self.time(end),
            throttles: sum(&region.throttles, &scene.during) as u64,
            wall,
            evidence,
            always_large: large.map(|(name, _)| name).filter(is_cleared).cloned().collect(),
            remedies: wall
                .map(|wall| scene.remedies(wall, suspects.first(), &victims))
                .unwrap_or_default(),
            victims,
            suspects,
            window: self,
        }
    }
}

impl<'a> Scene<'a> {
    pub fn usual(&self, series: &[f64]) -> f64 {
        median(at(series, &self.before))
    }

    /// The mean duration of the invocations in `periods`.
    pub fn duration(&self, usage: &Usage, periods: &[usize]) -> f64 {
        let total: f64 = at(&usage.duration_ms, periods)
            .zip(at(&usage.invocations, periods))
            .map(|(ms, n)| ms * n)
            .sum();
        total / sum(&usage.invocations, periods).max(1.0)
    }

    fn growth(&self, series: &[f64]) -> f64 {
        mean(series, &self.during) - self.usual(series)
    }

    fn rate(&self, usage: &Usage) -> f64 {
        most(&usage.invocations, &self.during) / self.window.period.as_secs_f64()
    }

    /// The functions for which `score` is above zero, highest first.
    fn ranked(&self, score: impl Fn(&str, &Usage) -> f64) -> Vec<(&'a String, &'a Usage, f64)> {
        let scored =
            self.window.functions.iter().map(|(name, usage)| (name, usage, score(name, usage)));
        let mut ranked: Vec<_> = scored.filter(|entry| entry.2 > 0.0).collect();
        ranked.sort_by(|a, b| b.2.total_cmp(&a.2));
        ranked
    }

    fn throttled(&self) -> impl Iterator<Item = (&'a String, &'a Usage)> + use<'a> {
        self.ranked(|_, usage| sum(&usage.throttles, &self.during))
            .into_iter()
            .map(|(name, usage, _)| (name, usage))
    }

    /// What counts against the quota: unreserved concurrency in use, and all reservations.
    pub fn claimed(&self) -> f64 {
        let region = &self.window.region;
        most(&region.claimed, &self.during).max(most(&region.concurrency, &self.during))
    }

    fn is_quota_reached(&self) -> bool {
        self.limits.quota.is_some_and(|quota| self.claimed() >= REACHED * f64::from(quota))
    }

    fn quota_evidence(&self) -> Vec<String> {
        let claimed = self.claimed();
        let running = most(&self.window.region.concurrency, &self.during);
        let idle = (claimed > running).then(|| {
            format!(
                "At most {running:.0} were running. The rest was reserved or provisioned, and idle."
            )
        });
        let quota = self.limits.quota.unwrap_or(0);
        [format!("{claimed:.0} of the quota of {quota} were claimed.")]
            .into_iter()
            .chain(idle)
            .collect()
    }

    /// The wall with the most throttles, its evidence, and the functions that hit it.
    fn wall(&self) -> (Option<Wall>, Vec<String>, Vec<&'a String>) {
        let mut walls: BTreeMap<Wall, (f64, Vec<String>, Vec<&String>)> = BTreeMap::new();
        for (name, usage) in self.throttled() {
            let (wall, evidence) = self.wall_of(name, usage);
            let (throttles, _, hit) = walls.entry(wall).or_insert((0.0, evidence, Vec::new()));
            *throttles += sum(&usage.throttles, &self.during);
            hit.push(name);
        }
        let mut walls: Vec<_> = walls.into_iter().collect();
        walls.sort_by(|a, b| a.1.0.total_cmp(&b.1.0));
        let Some((wall, (_, mut evidence, hit))) = walls.pop() else {
            let (wall, evidence) = self.wall_of("the region", &Usage::default());
            return (Some(wall), evidence, Vec::new());
        };
        evidence.extend(walls.iter().map(|(wall, (_, _, hit))| {
            format!("{} was throttled by another wall: {wall}.", hit[0])
        }));
        (Some(wall), evidence, hit)
    }

    fn wall_of(&self, name: &str, usage: &Usage) -> (Wall, Vec<String>) {
        let peak = most(&usage.concurrency, &self.during);
        let duration = self.duration(usage, &self.during);
        let reserved = self.limits.reservation(name);
        let (limit, caller, who) = match reserved {
            Some(_) => (reserved, usage, name),
            None => (self.limits.quota, &self.window.region, "The region"),
        };
        let rate = self.rate(caller);
        let max_rate = limit.map_or(f64::INFINITY, f64::from) * RATE_PER_SLOT;
        let by_rate = || {
            let evidence = format!(
                "{who} ran {rate:.0} invocations a second, where {max_rate:.0} are allowed. Those of {name} took {duration:.0} ms."
            );
            (Wall::RequestRate, vec![evidence])
        };
        let rise = |n: &usize| {
            sum(&usage.concurrency, &[*n]) - sum(&usage.concurrency, &[n.wrapping_sub(1)])
        };
        let steepest = self.during.iter().map(rise).fold(0.0, f64::max);
        match reserved {
            _ if rate > 0.0 && rate >= 0.9 * max_rate => by_rate(),
            Some(limit) if peak >= (REACHED * f64::from(limit)).round() => {
                (Wall::ReservedConcurrency, vec![format!("{name} ran {peak:.0} at once, and {limit} are reserved for it.")])
            }
            None if self.is_quota_reached() => (Wall::AccountQuota, self.quota_evidence()),
            _ if limit.is_some() && steepest >= 0.9 * SCALING_BURST => {
                (Wall::ScalingRate, vec![format!("{name} gained {steepest:.0} environments in one period, and reached no other limit.")])
            }
            // Calls this short reach the rate before the concurrency, in a burst that a period's sum hides.
            Some(_) if duration > 0.0 && duration < 1000.0 / RATE_PER_SLOT => by_rate(),
            _ => (Wall::Unknown, vec!["No limit that is known was reached. Settings are read as they are now, and may have changed since.".into()]),
        }
    }

    fn suspects(&self, wall: Wall, hit: &[&String], index: usize) -> Vec<Suspect> {
        let limits = self.limits;
        let at = self.window.time(index);
        let suspect = |function: &str, (cause, evidence)| Suspect {
            function: function.into(),
            region: limits.region.clone(),
            at,
            wall,
            cause,
            evidence,
        };
        let is_shared = hit.first().is_none_or(|name| limits.reservation(name).is_none());
        let mut ranked = match wall {
            Wall::AccountQuota => self.ranked(|name, usage| match limits.reservation(name) {
                Some(_) => 0.0,
                None => self.growth(&usage.concurrency),
            }),
            Wall::RequestRate if is_shared => {
                self.ranked(|_, usage| self.growth(&usage.invocations))
            }
            Wall::InsideTheCode => self.ranked(|_, usage| self.growth(&usage.errors)),
            _ => {
                return hit
                    .iter()
                    .map(|name| suspect(name, self.cause(&self.window.functions[*name])))
                    .collect();
            }
        };
        let total: f64 = ranked.iter().map(|entry| entry.2).sum();
        let has_spiked = |usage: &Usage, growth: f64| {
            let noise = (RISEN - 1.0) * self.usual(&usage.concurrency);
            wall != Wall::AccountQuota || growth >= noise.max(self.claimed() / 20.0)
        };
        ranked.retain(|(_, usage, growth)| has_spiked(usage, *growth));
        let first = ranked.first().map_or(0.0, |entry| entry.2);
        ranked.retain(|(_, _, growth)| *growth >= (total / 4.0).min(first));
        let mut suspects: Vec<_> =
            ranked.iter().map(|(name, usage, _)| suspect(name, self.cause(usage))).collect();

        if wall == Wall::InsideTheCode {
            suspects.iter_mut().for_each(|suspect| suspect.cause = Cause::Errors);
        } else if wall == Wall::AccountQuota {
            if let Some((name, reserved, used)) =
                self.idlest().filter(|(_, reserved, used)| reserved - used > 2.0 * first)
            {
                let evidence = format!(
                    "{reserved:.0} are reserved for it, and it ran at most {used:.0} at once"
                );
                suspects.insert(0, suspect(name, (Cause::IdleReservation, evidence)));
            }
            // No function that runs is to blame for a quota that is mostly held idle.
            let is_used =
                most(&self.window.region.concurrency, &self.during) >= self.claimed() / 2.0;
            let largest = self.ranked(|_, usage| mean(&usage.concurrency, &self.during));
            if let (true, Some((name, usage, _))) =
                (suspects.is_empty() && is_used, largest.first())
            {
                suspects.push(suspect(name, self.cause(usage)));
            }
        }
        suspects
    }

    /// The function with the most reserved and unused, if that is a tenth of the quota.
    pub fn idlest(&self) -> Option<(&'a String, f64, f64)> {
        let all: Vec<_> = (0..self.window.len()).collect();
        let used = |name: &String| {
            self.window.functions.get(name).map_or(0.0, |usage| most(&usage.concurrency, &all))
        };
        let is_known = |name: &String| {
            self.window.functions.get(name).is_none_or(|usage| !usage.concurrency.is_empty())
        };
        let reserved = self.limits.reserved.iter().filter(|(name, _)| is_known(name));
        let reserved =
            reserved.filter_map(|(name, slots)| Some((name, f64::from((*slots)?), used(name))));
        let idlest = reserved.max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)));
        idlest.filter(|(_, reserved, used)| reserved - used >= self.claimed() / 10.0)
    }

    /// Concurrency is invocations times duration, so whichever rose more is the cause.
    fn cause(&self, usage: &Usage) -> (Cause, String) {
        let Self { before, during, .. } = self;
        let mut facts = Vec::new();
        if !usage.concurrency.is_empty() {
            facts.push(format!(
                "concurrency {:.0} → {:.0}",
                self.usual(&usage.concurrency),
                most(&usage.concurrency, during)
            ));
        }
        let calls = mean(&usage.invocations, during);
        let throttles = mean(&usage.throttles, during);
        if usage.invocations.is_empty() || calls + throttles == 0.0 || before.is_empty() {
            return (Cause::Unknown, facts.join(", "));
        }
        let usual_calls = self.usual(&usage.invocations);
        facts.push(format!("invocations {usual_calls:.0} → {calls:.0} a period"));
        let usual_ms = median(at(&usage.duration_ms, before).filter(|ms| *ms > 0.0));
        let ms = self.duration(usage, during);
        facts.extend((ms > 0.0).then(|| format!("duration {usual_ms:.0} → {ms:.0} ms")));
        let failing = mean(&usage.errors, during) / calls.max(1.0);
        let usually_failing = self.usual(&usage.errors) / usual_calls.max(1.0);
        let has_errors = failing >= (usually_failing * 3.0).max(0.25);
        facts.extend(
            (failing > 2.0 * usually_failing + 0.05).then(|| {
                format!("errors {:.0}% → {:.0}%", 100.0 * usually_failing, 100.0 * failing)
            }),
        );
        let loops: f64 = usage.loops_stopped.iter().sum();
        facts.extend(
            (loops > 0.0).then(|| format!("Lambda stopped {loops:.0} recursive invocations")),
        );
        let compounds = self.compounds(usage, usual_calls);
        facts.extend(compounds.then(|| {
            "invocations multiplied period after period, which real traffic can do too".into()
        }));

        let slower = if usual_ms > 0.0 { ms / usual_ms } else { 1.0 };
        let cause = match () {
            () if loops > 0.0 => Cause::RecursiveLoop,
            () if slower >= RISEN && slower >= calls / usual_calls.max(1.0) => {
                Cause::LongerDuration
            }
            () if has_errors => Cause::Errors,
            () if compounds => Cause::RecursiveLoop,
            () if calls + throttles >= RISEN * usual_calls => Cause::MoreInvocations,
            () if usage.duration_ms.is_empty() => Cause::Unknown,
            () => Cause::SteadyLoad,
        };
        let doubt = "; if nothing upstream explains this, look for a loop";
        (
            cause,
            facts.join(", ")
                + if usage.is_async() && cause == Cause::MoreInvocations { doubt } else { "" },
        )
    }

    /// Whether invocations, on the way to the trouble, rose three times running by a step that grew
    /// by a factor. A ramp in traffic adds, where a loop multiplies.
    fn compounds(&self, usage: &Usage, usual: f64) -> bool {
        let onset = self.during.first().copied().unwrap_or(0);
        let lead = usage.invocations.get(onset.saturating_sub(4)..=onset).unwrap_or_default();
        let steps: Vec<_> = lead.windows(2).map(|pair| pair[1] - pair[0]).collect();
        // A ramp that begins late in a period has a first step that is too small.
        let grows = |pair: &[f64]| (RISEN * pair[0]..4.0 * pair[0]).contains(&pair[1]);
        steps.windows(3).any(|three| three[0] >= usual / 2.0 && three.windows(2).all(grows))
    }
}
