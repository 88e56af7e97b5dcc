//! A cache's settings, and the builder's methods for them.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    ConfigError,
    check::Check,
    settings::{Size, unit},
    words,
};
use serde::{Deserialize, Serialize};

use super::{CacheBuilder, entry::Lifetime};
use crate::{
    policy::share::{CacheMeta, Kind, Reuse, Waiting},
    util::time::jittered,
};

const DEFAULT_NEGATIVE_TTL: Duration = Duration::from_secs(5);
pub(super) const UNSHAREABLE_TTL: Duration = Duration::from_secs(10);
const MIN_SIZE: u64 = 4096;
const MIN_LEASE: Duration = Duration::from_millis(100);

/// What an instance does when it has waited its time for another instance's load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AfterWait {
    /// Serve a value that stale-if-error allows, or if there is none, load.
    Stale,
    /// Load, even if there is a stale value.
    Load,
    /// Time out. As for any failure, stale-if-error may still answer.
    Fail,
}

words!(AfterWait { "stale" => Stale, "load" => Load, "fail" => Fail });

/// A cache's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Option<Arc<str>>,
    #[serde(with = "unit")]
    pub(crate) max_size: Size,
    #[serde(with = "unit")]
    pub(crate) default_ttl: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) jitter: f64,
    #[serde(with = "unit")]
    pub(crate) negative_ttl: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) negative_share: f64,
    #[serde(with = "unit")]
    pub(crate) stale_while_revalidate: Duration,
    #[serde(with = "unit")]
    pub(crate) stale_if_error: Duration,
    #[serde(with = "unit")]
    pub(crate) soft_timeout: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) refresh_ahead: Option<f64>,
    #[serde(with = "unit")]
    pub(crate) refresh_timeout: Duration,
    #[serde(with = "unit")]
    pub(crate) max_refreshes: u32,
    #[serde(with = "unit")]
    pub(crate) max_waiters: usize,
    #[serde(with = "unit")]
    pub(crate) max_wait: Duration,
    #[serde(with = "unit")]
    pub(crate) lease: Duration,
    #[serde(with = "unit")]
    pub(crate) lease_wait: Duration,
    #[serde(with = "unit")]
    pub(crate) after_lease_wait: AfterWait,
    #[serde(with = "unit")]
    pub(crate) outage_ttl: Duration,
    #[serde(with = "unit")]
    pub(crate) max_backlog: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            max_size: Size(64 << 20),
            default_ttl: None,
            jitter: 0.1,
            negative_ttl: None,
            negative_share: 0.1,
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            soft_timeout: None,
            refresh_ahead: None,
            refresh_timeout: Duration::from_secs(10),
            max_refreshes: 64,
            max_waiters: Waiting::DEFAULT.max_waiters,
            max_wait: Waiting::DEFAULT.max_wait,
            lease: Duration::from_secs(3),
            lease_wait: Duration::from_secs(10),
            after_lease_wait: AfterWait::Stale,
            outage_ttl: Duration::from_secs(10),
            max_backlog: 10_000,
        }
    }
}

impl Settings {
    pub(super) fn waiting(&self) -> Waiting {
        Waiting { max_waiters: self.max_waiters, max_wait: self.max_wait }
    }

    /// Whether a cache that was made under these settings can take those.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |it: &Self| {
            (
                it.max_size,
                it.negative_share,
                it.max_refreshes,
                it.max_waiters,
                it.max_wait,
                it.lease,
                it.max_backlog,
            )
        };
        shape(self) == shape(other)
    }

    pub(super) fn check(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        let problem = format_args!("is in bytes, and must be at least {MIN_SIZE}");
        check.that("max_size", self.max_size.0 >= MIN_SIZE, problem)?;
        check.positive("default_ttl", self.default_ttl)?;
        let below_one = |setting, share: f64| {
            let problem = format_args!("must be at least 0 and less than 1, not {share}");
            check.that(setting, (0.0..1.0).contains(&share), problem)
        };
        below_one("jitter", self.jitter)?;
        below_one("negative_share", self.negative_share)?;
        check.share("refresh_ahead", self.refresh_ahead)?;
        check.positive("soft_timeout", self.soft_timeout)?;
        check.positive("refresh_timeout", Some(self.refresh_timeout))?;
        check.positive("max_refreshes", Some(self.max_refreshes))?;
        self.waiting().check(check)?;
        check.that(
            "lease",
            self.lease >= MIN_LEASE,
            format_args!("must be at least {MIN_LEASE:?}"),
        )?;
        check.positive("outage_ttl", Some(self.outage_ttl))?;
        check.positive("max_backlog", Some(self.max_backlog))
    }

    /// `schedule` is a hot key's, which is its TTL if nothing else gives one.
    pub(super) fn reuse(&self, schedule: Option<Duration>) -> Reuse {
        let default_ttl = self.default_ttl.or(schedule);
        Reuse::WhileFresh { default_ttl, negative_ttl: self.negative_ttl() }
    }

    fn negative_ttl(&self) -> Option<Duration> {
        self.negative_ttl.or(self.default_ttl.map(|ttl| ttl.min(DEFAULT_NEGATIVE_TTL)))
    }

    /// How long a value with this metadata is kept, or `None` if it is not.
    pub(super) fn lifetime(&self, meta: &CacheMeta) -> Option<Lifetime> {
        let (ttl, revalidate, on_error) = match meta.kind {
            Kind::Found => {
                (meta.ttl.or(self.default_ttl)?, self.stale_while_revalidate, self.stale_if_error)
            }
            Kind::NotFound => (meta.ttl.or(self.negative_ttl())?, Duration::ZERO, Duration::ZERO),
            Kind::Unshareable => (UNSHAREABLE_TTL, Duration::ZERO, Duration::ZERO),
        };
        let left = ttl.saturating_sub(meta.age);
        // The settings give no stale life to a value that never had a fresh one.
        let unless_never_fresh = |window| if ttl.is_zero() { Duration::ZERO } else { window };
        let lifetime = Lifetime {
            age: meta.age,
            ttl: ttl.min(meta.age.saturating_add(jittered(left, self.jitter))),
            revalidate: meta.stale_while_revalidate.unwrap_or(unless_never_fresh(revalidate)),
            on_error: meta.stale_if_error.unwrap_or(unless_never_fresh(on_error)),
        };
        (!lifetime.left().is_zero() || !meta.keep_as_basis.is_zero()).then_some(lifetime)
    }
}

impl<K, V, R> CacheBuilder<K, V, R> {
    /// Names the cache in logs and errors, and in a shared store, which needs a name.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = Some(name.into());
        self
    }

    /// The most bytes that the local tier holds, its own bookkeeping included.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.settings.max_size = Size(bytes);
        self
    }

    /// How long a value is fresh if nothing else says.
    pub fn default_ttl(mut self, ttl: Duration) -> Self {
        self.settings.default_ttl = Some(ttl);
        self
    }

    /// The largest share of a TTL that is taken off at random, so that entries stored together
    /// do not expire together.
    pub fn jitter(mut self, share: f64) -> Self {
        self.settings.jitter = share;
        self
    }

    /// How long "not found" is remembered. Zero turns that off.
    pub fn negative_ttl(mut self, ttl: Duration) -> Self {
        self.settings.negative_ttl = Some(ttl);
        self
    }

    /// The share of [`max_size`](Self::max_size) set aside for "not found", which can take no more.
    pub fn negative_share(mut self, share: f64) -> Self {
        self.settings.negative_share = share;
        self
    }

    /// How long past its TTL a value is served at once, while it is refreshed in the background.
    pub fn stale_while_revalidate(mut self, window: Duration) -> Self {
        self.settings.stale_while_revalidate = window;
        self
    }

    /// How long past its TTL a value answers for a load that fails.
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.settings.stale_if_error = window;
        self
    }

    /// How long a caller waits for a load when stale-if-error has a value for it. The load then
    /// goes on in the background.
    pub fn soft_timeout(mut self, time: Duration) -> Self {
        self.settings.soft_timeout = Some(time);
        self
    }

    /// Refreshes a value in the background if it is read after this share of its TTL.
    pub fn refresh_ahead(mut self, share: f64) -> Self {
        self.settings.refresh_ahead = Some(share);
        self
    }

    /// How long a load may run in the background: a refresh, or a load whose caller has left.
    /// A load whose caller has left gets three times as long.
    pub fn refresh_timeout(mut self, time: Duration) -> Self {
        self.settings.refresh_timeout = time;
        self
    }

    /// How many loads may run in the background at once.
    pub fn max_refreshes(mut self, count: u32) -> Self {
        self.settings.max_refreshes = count;
        self
    }

    /// How many callers may wait for one load. Any more are refused as overload.
    pub fn max_waiters(mut self, count: usize) -> Self {
        self.settings.max_waiters = count;
        self
    }

    /// How long a caller waits for another's load before it times out.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.settings.max_wait = time;
        self
    }

    /// How long the lease on a load outlives an instance that dies. A live one renews it.
    pub fn lease(mut self, time: Duration) -> Self {
        self.settings.lease = time;
        self
    }

    /// How long an instance waits for another instance's load.
    pub fn lease_wait(mut self, time: Duration) -> Self {
        self.settings.lease_wait = time;
        self
    }

    /// What it does when that wait is over.
    pub fn after_lease_wait(mut self, then: AfterWait) -> Self {
        self.settings.after_lease_wait = then;
        self
    }

    /// The longest that a local value stays fresh while invalidations from other instances may
    /// be going unheard. Each value gets between half of this and all of it.
    pub fn outage_ttl(mut self, ttl: Duration) -> Self {
        self.settings.outage_ttl = ttl;
        self
    }

    /// How many invalidations are kept for a store that cannot be reached. Past that, the whole
    /// cache is invalidated when it is back.
    pub fn max_backlog(mut self, count: usize) -> Self {
        self.settings.max_backlog = count;
        self
    }
}
