//! Rules that send a payload to the side line before it reaches the function.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Request;
use crate::policy::anomaly::AnomalyFlags;

/// Picks out payloads for the side line, and names the reason.
///
/// ```
/// use std::time::Duration;
/// use sideline::Rule;
///
/// let bulky_backlog = Rule::larger_than(64 * 1024)
///     .and(Rule::older_than(Duration::from_secs(300)))
///     .named("bulky_backlog");
/// let rule = Rule::invalid_json().or(bulky_backlog);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Rule {
    test: Arc<Test>,
    /// Whether it reads what has been learned of the traffic.
    pub(super) learned: bool,
    /// Whether it needs each payload to have a key.
    pub(super) keyed: bool,
}

type Test = dyn Fn(&Request, AnomalyFlags) -> Option<Arc<str>> + Send + Sync;

impl Rule {
    /// Payloads for which `predicate` is true, with `reason` as the reason.
    pub fn when(
        reason: impl AsRef<str>,
        predicate: impl Fn(&Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::new(reason.as_ref(), move |request, _| predicate(request))
    }

    /// Payloads of more than this many bytes. The reason is `too_large`.
    pub fn larger_than(bytes: usize) -> Self {
        Self::when("too_large", move |request| request.payload.len() > bytes)
    }

    /// Payloads that are not JSON. The reason is `invalid_json`.
    pub fn invalid_json() -> Self {
        Self::when("invalid_json", |request| {
            !str::from_utf8(&request.payload)
                .is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
        })
    }

    /// Payloads that are not the JSON of a `T`. The reason is `unexpected_type`.
    pub fn not_a<T: DeserializeOwned>() -> Self {
        Self::when("unexpected_type", |request| {
            serde_json::from_slice::<T>(&request.payload).is_err()
        })
    }

    /// Requests that were [created](Request::created_at) longer ago than `age`. The reason is
    /// `too_old`.
    pub fn older_than(age: Duration) -> Self {
        Self::when("too_old", move |request| {
            request.created_at.is_some_and(|at| at.elapsed().is_ok_and(|elapsed| elapsed > age))
        })
    }

    /// Payloads of a [key](crate::RouterBuilder::key_by) that takes far more than its share while
    /// the main line is full. The reason is `noisy_key`. In a batch handler it picks out nothing.
    #[doc(alias("noisy neighbor", "hot key"))]
    pub fn noisy_key() -> Self {
        Self::by_key("noisy_key", |flags| flags.noisy)
    }

    /// Payloads of a [key](crate::RouterBuilder::key_by) on which the function keeps failing while
    /// it handles the others. The reason is `failing_key`.
    pub fn failing_key() -> Self {
        Self::by_key("failing_key", |flags| flags.failing)
    }

    /// Payloads of a [key](crate::RouterBuilder::key_by) whose calls keep running far longer than
    /// the others. The reason is `slow_key`.
    pub fn slow_key() -> Self {
        Self::by_key("slow_key", |flags| flags.slow)
    }

    /// Payloads far larger than nearly all that have been seen. The reason is `unusual_size`.
    pub fn unusual_size() -> Self {
        Self { learned: true, ..Self::new("unusual_size", |_, flags| flags.unusual_size) }
    }

    /// All four learned rules: [`slow_key`](Self::slow_key), [`failing_key`](Self::failing_key),
    /// [`noisy_key`](Self::noisy_key) and [`unusual_size`](Self::unusual_size).
    pub fn anomalous() -> Self {
        Self::slow_key().or(Self::failing_key()).or(Self::noisy_key()).or(Self::unusual_size())
    }

    /// Payloads that both rules pick out. The reason is this rule's.
    pub fn and(self, other: Self) -> Self {
        self.combine(other, |a, b, request, flags| {
            a(request, flags).filter(|_| b(request, flags).is_some())
        })
    }

    /// Payloads that either rule picks out. The reason is that of the first that does.
    pub fn or(self, other: Self) -> Self {
        self.combine(other, |a, b, request, flags| a(request, flags).or_else(|| b(request, flags)))
    }

    /// The same payloads, with `reason` as the reason.
    pub fn named(self, reason: impl AsRef<str>) -> Self {
        Self::when(reason, |_| true).and(self)
    }

    pub(super) fn reason(&self, request: &Request, flags: AnomalyFlags) -> Option<Arc<str>> {
        (self.test)(request, flags)
    }

    fn new(
        reason: &str,
        test: impl Fn(&Request, AnomalyFlags) -> bool + Send + Sync + 'static,
    ) -> Self {
        let reason = Arc::<str>::from(reason);
        let test = move |request: &Request, flags| test(request, flags).then(|| reason.clone());
        Self { test: Arc::new(test), learned: false, keyed: false }
    }

    fn by_key(reason: &str, flag: fn(AnomalyFlags) -> bool) -> Self {
        Self { learned: true, keyed: true, ..Self::new(reason, move |_, flags| flag(flags)) }
    }

    fn combine(
        self,
        other: Self,
        how: fn(&Test, &Test, &Request, AnomalyFlags) -> Option<Arc<str>>,
    ) -> Self {
        let learned = self.learned || other.learned;
        let keyed = self.keyed || other.keyed;
        let test = move |request: &Request, flags| how(&*self.test, &*other.test, request, flags);
        Self { test: Arc::new(test), learned, keyed }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule").finish_non_exhaustive()
    }
}
