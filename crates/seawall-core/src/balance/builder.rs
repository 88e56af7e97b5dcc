use std::{sync::Arc, time::Duration};

use super::{Balancer, EndpointSet, Shared, Strategy};
use crate::{
    ConfigError,
    breaker::BreakerBuilder,
    config::{BadSetting, Check},
    gate::keyed_builder,
    key::{Global, Reader},
    task::Alive,
};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) strategy: Strategy,
    pub(super) ejection: BreakerBuilder,
}

/// The settings of a [`Balancer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BalancerBuilder<K = Global> {
    settings: Settings,
    reader: K,
}

impl BalancerBuilder {
    pub(super) fn new(strategy: Strategy) -> Self {
        let ejection =
            BreakerBuilder::new(Duration::from_secs(30)).consecutive_failures(5).probes(1);
        Self { settings: Settings { name: "balancer".into(), strategy, ejection }, reader: Global }
    }
}

impl<K: Reader> BalancerBuilder<K> {
    /// Names the balancer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Changes the settings of the breaker that each endpoint has.
    pub fn ejection(mut self, change: impl FnOnce(BreakerBuilder) -> BreakerBuilder) -> Self {
        self.settings.ejection = change(self.settings.ejection);
        self
    }

    /// Checks the settings, and makes a balancer over these named services.
    pub fn over<S>(
        self,
        endpoints: impl IntoIterator<Item = (impl Into<String>, S)>,
    ) -> Result<Balancer<S, K>, ConfigError> {
        let balancer = self.build()?;
        endpoints.into_iter().for_each(|(name, service)| balancer.insert(name, service));
        Ok(balancer)
    }

    /// Checks the settings, and makes a balancer with no endpoints yet.
    pub fn build<S>(self) -> Result<Balancer<S, K>, ConfigError> {
        let Self { settings, mut reader } = self;
        let check = Check::layer(&settings.name)?;
        check.earlier(reader.fault())?;
        let is_hashed = settings.strategy == Strategy::Hashed;
        check.that(
            "by_key",
            is_hashed == reader.has_key(),
            "consistent hashing needs a key, and nothing else takes one",
        )?;
        settings.ejection.clone().name(&settings.name).build()?;
        reader.read_digests();
        let (alive, tasks) = Alive::new();
        Ok(Balancer(Arc::new(Shared {
            endpoints: Arc::new(EndpointSet::new(settings)),
            reader,
            tasks,
            _alive: alive,
        })))
    }
}

impl<S, K> Balancer<S, K> {
    /// The error for a setting of this balancer.
    #[doc(hidden)]
    pub fn fault(&self, BadSetting { setting, problem }: BadSetting) -> ConfigError {
        ConfigError::of(&self.0.endpoints.settings.name, setting, problem)
    }
}

keyed_builder!(BalancerBuilder);
