//! One guard for each target, in a bounded set.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lru::LruCache;

use super::{Guard, Settings, SharedBudget, Stats};
use crate::error::{Error, ErrorKind, Limit, Rejection};
use crate::sync::{Mutex, lock};

const MAX_TARGETS: usize = 10_000;

/// Ends the name of a guard whose target only queues the work, which takes no slot of a shared budget.
pub(crate) const ASYNC_SUFFIX: &str = "#async";

/// One [`Guard`] for each target, made on first use. Clones share their guards.
///
/// The set holds 10,000 guards. When it is full it forgets the idle one that was used longest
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
#[doc(alias = "registry")]
pub struct Guards(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    settings: Settings,
    /// The parent of the guards that have no other.
    budget: SharedBudget,
    registry: Mutex<Registry>,
}

#[derive(Debug)]
struct Registry {
    /// The targets that have settings of their own.
    targets: HashMap<String, Settings>,
    guards: LruCache<Arc<str>, Guard>,
}

impl Default for Registry {
    fn default() -> Self {
        Self { targets: HashMap::new(), guards: LruCache::unbounded() }
    }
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
        let registry = Mutex::new(Registry { targets, ..Registry::default() });
        Self(Arc::new(Shared { settings, registry, budget: SharedBudget::new() }))
    }

    /// The guard of this name. For an attached client, only a function's guard has the bare name
    /// of its target: the [manual](crate::manual::attach) and [`stats`](Self::stats) list the others.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Full`] if the name is new and none of 10,000 guards is idle.
    pub fn get(&self, name: &str) -> Result<Guard, Error> {
        let mut registry = lock(&self.0.registry);
        if let Some(guard) = registry.guards.get(name) {
            return Ok(guard.clone());
        }
        if registry.guards.len() >= MAX_TARGETS && !registry.evict_idle() {
            let full = Rejection::from(ErrorKind::Full).at_limit(Limit::Targets(MAX_TARGETS));
            return Err(Error::refused(name, full));
        }
        let mut settings = registry.own_settings(name).unwrap_or(&self.0.settings).clone();
        if name.ends_with(ASYNC_SUFFIX) {
            settings.parent = None;
            settings.values.share = 0;
        }
        let guard = Guard::new(name.into(), settings, Some(&self.0.budget));
        registry.guards.put(guard.shared_name(), guard.clone());
        Ok(guard)
    }

    /// A snapshot of each guard, in order of name.
    pub fn stats(&self) -> Vec<(String, Stats)> {
        let mut guards: Vec<_> =
            lock(&self.0.registry).guards.iter().map(|(_, guard)| guard.clone()).collect();
        guards.sort_by(|a, b| a.name().cmp(b.name()));
        guards.iter().map(|guard| (guard.name().to_owned(), guard.stats())).collect()
    }

    /// Lets each target's settings also apply under the name that `alias` gives for it.
    pub(crate) fn alias_targets(&self, alias: fn(&str) -> &str) {
        let targets = &mut lock(&self.0.registry).targets;
        // In order, so that the same one wins each time if two have the same alias.
        let in_order: BTreeMap<_, _> = targets.clone().into_iter().collect();
        for (name, settings) in in_order {
            targets.entry(alias(&name).into()).or_insert(settings);
        }
    }
}

impl Registry {
    fn own_settings(&self, name: &str) -> Option<&Settings> {
        let mut stems = std::iter::successors(Some(name), |name| Some(name.rsplit_once('#')?.0));
        stems.find_map(|stem| self.targets.get(stem))
    }

    /// Forgets the idle guard that was used longest ago. Says whether there was one.
    fn evict_idle(&mut self) -> bool {
        for _ in 0..self.guards.len() {
            let Some((name, guard)) = self.guards.pop_lru() else { break };
            if guard.is_only_handle() {
                return true;
            }
            // A guard in use counts as just used, so that the next search does not pass it again.
            self.guards.put(name, guard);
        }
        false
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
