use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;

use super::{Allowance, Budget, ByMethod, Policy, Retry, SafeIf};
use crate::{
    ConfigError,
    config::Check,
    telemetry::RETRIES,
    time::{FOREVER, doubled, jittered},
};

const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) attempts: u32,
    backoff: Duration,
    max_backoff: Option<Duration>,
    pub(super) allowance: Allowance,
}

impl Settings {
    pub(super) fn max_backoff(&self) -> Duration {
        self.max_backoff.unwrap_or(self.backoff.max(DEFAULT_MAX_BACKOFF)).min(FOREVER)
    }

    /// The pause after so many attempts: doubled each time, capped, and then up to half taken off.
    pub(super) fn backoff(&self, attempts_made: u32) -> Duration {
        jittered(doubled(self.backoff, attempts_made - 1).min(self.max_backoff()), 0.5)
    }
}

/// The settings of a [`Retry`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryBuilder<K = ByMethod> {
    pub(super) settings: Settings,
    safety: K,
}

impl RetryBuilder {
    pub(super) fn new() -> Self {
        let settings = Settings {
            name: "retry".into(),
            attempts: 3,
            backoff: Duration::from_millis(50),
            max_backoff: None,
            allowance: Allowance::DEFAULT,
        };
        Self { settings, safety: ByMethod }
    }

    /// Also repeats the requests that this closure allows. A plain service needs one. For HTTP it
    /// takes `&Parts`.
    pub fn safe_if<T>(
        self,
        is_safe: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> RetryBuilder<SafeIf<T>> {
        RetryBuilder { settings: self.settings, safety: SafeIf(Arc::new(is_safe)) }
    }
}

impl<K> RetryBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// The most times that one call is made, the first included.
    pub fn attempts(mut self, count: u32) -> Self {
        self.settings.attempts = count;
        self
    }

    /// The pause before the first retry. It doubles for each one after.
    pub fn backoff(mut self, time: Duration) -> Self {
        self.settings.backoff = time;
        self
    }

    /// The most that the pause grows to. A service that asks for a longer one is not retried.
    pub fn max_backoff(mut self, time: Duration) -> Self {
        self.settings.max_backoff = Some(time);
        self
    }

    /// The most retries for each call, over all callers. `None` is no limit.
    pub fn budget(mut self, share: impl Into<Option<f64>>) -> Self {
        self.settings.allowance.share = share.into();
        self
    }

    /// How many retries the budget can save up, and starts with.
    pub fn reserve(mut self, count: u32) -> Self {
        self.settings.allowance.reserve = count;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Retry<K>, ConfigError> {
        let Self { settings, safety } = self;
        let check = Check::layer(&settings.name)?;
        check.positive("attempts", Some(settings.attempts))?;
        check.positive("backoff", Some(settings.backoff))?;
        let reaches = settings.max_backoff.is_none_or(|max| max >= settings.backoff);
        check.that("max_backoff", reaches, "must be at least `backoff`")?;
        settings.allowance.check(&check)?;
        let budget = Budget::new(RETRIES, &settings.name);
        let policy = Policy { settings: ArcSwap::from_pointee(settings), budget };
        Ok(Retry { policy: Arc::new(policy), safety })
    }
}
