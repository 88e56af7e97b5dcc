use std::{sync::Arc, time::Duration};

use super::entry::Lifetime;
use crate::{
    ConfigError,
    config::Check,
    share::{Kind, Terms, Waiting},
    time::jittered,
};

const DEFAULT_NEGATIVE_TTL: Duration = Duration::from_secs(5);
const UNSHAREABLE_TTL: Duration = Duration::from_secs(10);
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

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Option<Arc<str>>,
    pub(super) max_size: u64,
    pub(super) default_ttl: Option<Duration>,
    pub(super) jitter: f64,
    pub(super) negative_ttl: Option<Duration>,
    pub(super) negative_share: f64,
    pub(super) stale_while_revalidate: Duration,
    pub(super) stale_if_error: Duration,
    pub(super) soft_timeout: Option<Duration>,
    pub(super) refresh_ahead: Option<f64>,
    pub(super) refresh_timeout: Duration,
    pub(super) max_refreshes: u32,
    pub(super) waiting: Waiting,
    pub(super) lease: Duration,
    pub(super) lease_wait: Duration,
    pub(super) after_lease_wait: AfterWait,
    pub(super) outage_ttl: Duration,
    pub(super) max_backlog: usize,
}

impl Settings {
    pub(super) fn new(default_ttl: Option<Duration>) -> Self {
        Self {
            name: None,
            max_size: 64 << 20,
            default_ttl,
            jitter: 0.1,
            negative_ttl: None,
            negative_share: 0.1,
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            soft_timeout: None,
            refresh_ahead: None,
            refresh_timeout: Duration::from_secs(10),
            max_refreshes: 64,
            waiting: Waiting::DEFAULT,
            lease: Duration::from_secs(3),
            lease_wait: Duration::from_secs(10),
            after_lease_wait: AfterWait::Stale,
            outage_ttl: Duration::from_secs(10),
            max_backlog: 10_000,
        }
    }

    pub(super) fn check(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        let problem = format_args!("is in bytes, and must be at least {MIN_SIZE}");
        check.that("max_size", self.max_size >= MIN_SIZE, problem)?;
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
        self.waiting.check(check)?;
        check.that(
            "lease",
            self.lease >= MIN_LEASE,
            format_args!("must be at least {MIN_LEASE:?}"),
        )?;
        check.positive("outage_ttl", Some(self.outage_ttl))?;
        check.positive("max_backlog", Some(self.max_backlog))
    }

    /// How long a value on these terms is kept, or `None` if it is not.
    pub(super) fn lifetime(&self, terms: &Terms) -> Option<Lifetime> {
        let (ttl, revalidate, on_error) = match terms.kind {
            Kind::Found => {
                (terms.ttl.or(self.default_ttl)?, self.stale_while_revalidate, self.stale_if_error)
            }
            Kind::NotFound => {
                let usual = self.default_ttl.map(|ttl| ttl.min(DEFAULT_NEGATIVE_TTL));
                (terms.ttl.or(self.negative_ttl).or(usual)?, Duration::ZERO, Duration::ZERO)
            }
            Kind::Unshareable => (UNSHAREABLE_TTL, Duration::ZERO, Duration::ZERO),
        };
        let left = ttl.saturating_sub(terms.age);
        // The settings give no stale life to a value that never had a fresh one.
        let unless_never_fresh = |window| if ttl.is_zero() { Duration::ZERO } else { window };
        let lifetime = Lifetime {
            age: terms.age,
            ttl: ttl.min(terms.age.saturating_add(jittered(left, self.jitter))),
            revalidate: terms.stale_while_revalidate.unwrap_or(unless_never_fresh(revalidate)),
            on_error: terms.stale_if_error.unwrap_or(unless_never_fresh(on_error)),
        };
        (!lifetime.left().is_zero() || !terms.keep_as_basis.is_zero()).then_some(lifetime)
    }
}
