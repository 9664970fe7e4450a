//! One guard for each target, in a bounded set.

use std::collections::HashMap;
use std::sync::Arc;

use super::error::Stop;
use super::{Error, ErrorKind, Guard, Limit, Mutex, Settings, SharedBudget, Stats, lock};

const MAX_TARGETS: usize = 10_000;

/// One [`Guard`] for each target, made on first use. Clones share their guards.
///
/// The set holds 10,000 guards. When it is full it forgets the idle ones that were used longest
/// ago. A guard is idle if it has no call under way and nobody holds a clone of it.
///
/// ```
/// use sideline::{Guards, Settings};
///
/// let reports = Settings::builder().concurrency(2..=2).build()?;
/// let guards = Guards::with_targets(Settings::default(), [("reports", reports)]);
/// assert_eq!(guards.get("reports")?.stats().concurrency, 2);
/// assert_eq!(guards.get("orders")?.stats().concurrency, 16);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Guards(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    settings: Settings,
    /// The parent of the guards that have no other.
    budget: SharedBudget,
    live: Mutex<Live>,
}

#[derive(Debug, Default)]
struct Live {
    targets: HashMap<String, Settings>,
    guards: HashMap<Arc<str>, Entry>,
    uses: u64,
}

#[derive(Debug)]
struct Entry {
    guard: Guard,
    last_use: u64,
}

impl Guards {
    /// Gives every target the same settings.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared { settings, ..Shared::default() }))
    }

    /// Gives the named `targets` settings of their own, and all others `settings`.
    ///
    /// A guard named `orders#async` has the settings of `orders`, unless it is named itself.
    pub fn with_targets<N: Into<String>>(
        settings: Settings,
        targets: impl IntoIterator<Item = (N, Settings)>,
    ) -> Self {
        let targets = targets.into_iter().map(|(name, own)| (name.into(), own)).collect();
        let live = Mutex::new(Live { targets, ..Live::default() });
        Self(Arc::new(Shared { settings, live, budget: SharedBudget::new() }))
    }

    /// The guard of this name. For an attached client, only a function's guard has the bare name
    /// of its target: the [manual](crate::manual::attach) and [`stats`](Self::stats) list the others.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Full`] if the name is new and none of 10,000 guards is idle.
    pub fn get(&self, name: &str) -> Result<Guard, Error> {
        let mut live = lock(&self.0.live);
        live.uses += 1;
        let last_use = live.uses;
        if let Some(entry) = live.guards.get_mut(name) {
            entry.last_use = last_use;
            return Ok(entry.guard.clone());
        }
        if live.guards.len() >= MAX_TARGETS && !live.forget_idle() {
            let stop = Stop { limit: Some(Limit::Targets(MAX_TARGETS)), ..ErrorKind::Full.into() };
            return Err(Error::new(name.into(), stop, 0, false));
        }
        let mut settings = live.own_settings(name).unwrap_or(&self.0.settings).clone();
        // Lambda only queues an asynchronous invoke, which takes none of a quota's slots.
        if name.ends_with("#async") {
            settings.parent = None;
            settings.values.share = 0;
        }
        let guard = Guard::new(name.into(), settings, Some(&self.0.budget));
        live.guards.insert(guard.shared_name(), Entry { guard: guard.clone(), last_use });
        Ok(guard)
    }

    /// A snapshot of each guard, in order of name.
    pub fn stats(&self) -> Vec<(String, Stats)> {
        let mut guards: Vec<_> =
            lock(&self.0.live).guards.values().map(|entry| entry.guard.clone()).collect();
        guards.sort_by(|a, b| a.name().cmp(b.name()));
        guards.iter().map(|guard| (guard.name().to_owned(), guard.stats())).collect()
    }

    /// Lets each target's settings also apply under the name that `plain` gives for it.
    #[cfg(feature = "aws")]
    pub(crate) fn alias_targets(&self, plain: fn(&str) -> &str) {
        let targets = &mut lock(&self.0.live).targets;
        for (name, settings) in
            targets.clone().into_iter().collect::<std::collections::BTreeMap<_, _>>()
        {
            targets.entry(plain(&name).into()).or_insert(settings);
        }
    }
}

impl Live {
    fn own_settings(&self, name: &str) -> Option<&Settings> {
        let mut stems = std::iter::successors(Some(name), |name| Some(name.rsplit_once('#')?.0));
        stems.find_map(|stem| self.targets.get(stem))
    }

    /// Forgets the older half of the idle guards, so that a stream of new names seldom pays for it.
    fn forget_idle(&mut self) -> bool {
        let idle = self.guards.values().filter(|entry| entry.guard.is_only_handle());
        let mut uses: Vec<_> = idle.map(|entry| entry.last_use).collect();
        let Some(last) = uses.len().checked_sub(1) else { return false };
        let median = *uses.select_nth_unstable(last / 2).1;
        self.guards.retain(|_, entry| entry.last_use > median || !entry.guard.is_only_handle());
        true
    }
}

impl From<Settings> for Guards {
    fn from(settings: Settings) -> Self {
        Self::new(settings)
    }
}

impl From<&Settings> for Guards {
    fn from(settings: &Settings) -> Self {
        Self::new(settings.clone())
    }
}

impl From<&Guards> for Guards {
    fn from(guards: &Guards) -> Self {
        guards.clone()
    }
}
