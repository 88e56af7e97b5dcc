use std::{num::NonZeroU32, sync::Arc, time::Duration};

use seawall_core::{ConfigError, check::Check};

use super::{Balancer, BalancerState, EndpointSet, Strategy};
use crate::{
    key::{Extractor, Global, Naming, keyed_builder},
    policy::breaker::{Breaker, BreakerBuilder},
    util::task::Alive,
};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) strategy: Strategy,
    pub(super) ejection: BreakerBuilder,
    pub(super) slow_start: Duration,
    #[cfg(feature = "client")]
    tls: Option<super::Tls>,
}

/// The settings of a [`Balancer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BalancerBuilder<K = Global> {
    settings: Settings,
    extractor: K,
}

impl BalancerBuilder {
    pub(super) fn new(strategy: Strategy) -> Self {
        let (ejection, slow_start) = (Breaker::builder(), Duration::from_secs(10));
        Self {
            settings: Settings {
                name: "balancer".into(),
                strategy,
                ejection,
                slow_start,
                #[cfg(feature = "client")]
                tls: None,
            },
            extractor: Global,
        }
    }
}

impl<K: Extractor> BalancerBuilder<K> {
    /// Names the balancer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Changes the settings of the breaker that each endpoint has. With a threshold, an endpoint is
    /// ejected by that alone, however the others are doing.
    pub fn ejection(mut self, change: impl FnOnce(BreakerBuilder) -> BreakerBuilder) -> Self {
        self.settings.ejection = change(self.settings.ejection);
        self
    }

    /// How long an endpoint that is new, or has come back, takes to grow from a tenth of its share
    /// of calls to all of it. Zero turns that off.
    pub fn slow_start(mut self, time: Duration) -> Self {
        self.settings.slow_start = time;
        self
    }

    /// How `over_urls` and `follow_dns` call `https://` URLs, in place of the defaults.
    #[cfg(feature = "client-tls")]
    pub fn tls(mut self, tls: super::Tls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    /// Checks the settings, and makes a balancer over these named services.
    pub fn over<S>(
        self,
        endpoints: impl IntoIterator<Item = (impl Into<String>, S)>,
    ) -> Result<Balancer<S, K>, ConfigError> {
        let balancer = self.build()?;
        let weighted = |(name, service): (_, S)| (Into::into(name), NonZeroU32::MIN, service);
        balancer.insert_all(endpoints.into_iter().map(weighted));
        Ok(balancer)
    }

    /// Checks the settings, and makes a balancer with no endpoints yet.
    pub fn build<S>(self) -> Result<Balancer<S, K>, ConfigError> {
        let Self { settings, mut extractor } = self;
        let check = Check::layer(&settings.name)?;
        check.earlier(extractor.info().fault.as_ref())?;
        let is_hashed = settings.strategy == Strategy::Hashed;
        check.that(
            "by_key",
            is_hashed == extractor.info().has_key,
            "consistent hashing needs a key, and nothing else takes one",
        )?;
        settings.ejection.clone().name(&settings.name).for_endpoint_of(&settings.name).build()?;
        extractor.name_keys(Naming::Digest);
        let (alive, tasks) = Alive::new();
        Ok(Balancer(Arc::new(BalancerState {
            endpoints: Arc::new(EndpointSet::new(settings)),
            extractor,
            tasks,
            _alive: alive,
        })))
    }
}

impl<S, K> Balancer<S, K> {
    #[cfg(feature = "client")]
    pub(crate) fn tls(&self) -> Option<&super::Tls> {
        self.0.endpoints.settings.tls.as_ref()
    }

    /// The error for a setting of this balancer.
    #[cfg(feature = "client")]
    pub(crate) fn fault(&self, bad: seawall_core::check::BadSetting) -> ConfigError {
        ConfigError::new(&self.0.endpoints.settings.name, bad.setting, bad.problem)
    }
}

keyed_builder!(BalancerBuilder);
