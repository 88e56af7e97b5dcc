use std::{hash::Hash, sync::Arc, time::Duration};

use seawall_core::{
    ConfigError,
    check::{BadSetting, Check},
    opaque_debug,
};

use super::{
    Cache, CacheLayer, CacheRules, Codec,
    engine::{Engine, SharedTier, Traits},
    settings::Settings,
};
use crate::{key::Reach, policy::share::Binding, store::CacheStore, util::IntoLayer};

/// Marks the builder of a [`Cache`] of typed values.
#[derive(Clone, Copy, Debug)]
pub struct Direct;

/// The settings of a [`Cache`] or a [`CacheLayer`].
#[must_use]
pub struct CacheBuilder<K, V, R = Direct> {
    pub(crate) settings: Settings,
    pub(super) traits: Traits<K, V>,
    shared: Option<SharedTier<K, V, dyn CacheStore>>,
    rules: R,
    fault: Option<BadSetting>,
}

opaque_debug!(CacheBuilder<K, V, R>);

impl<K, V, R> CacheBuilder<K, V, R> {
    pub(super) fn new(default_ttl: Option<Duration>, traits: Traits<K, V>, rules: R) -> Self {
        Self {
            settings: Settings { default_ttl, ..Settings::default() },
            traits,
            shared: None,
            rules,
            fault: None,
        }
    }

    /// Adds a shared tier, with your own way of turning keys and values into bytes.
    pub fn shared_with(mut self, store: impl CacheStore, codec: impl Codec<K, V>) -> Self {
        self.shared = Some((Arc::new(store), Box::new(codec)));
        self
    }

    fn cache(
        mut self,
        bind_rules: impl FnOnce(&mut R, &Binding<'_>) -> Result<(), ConfigError>,
    ) -> Result<(Cache<K, V>, R), ConfigError>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        let name = self.settings.name.clone().unwrap_or_else(|| "cache".into());
        let check = Check::layer(&name)?;
        check.shared_name(self.shared.is_none() || self.settings.name.is_some())?;
        check.earlier(self.fault.as_ref())?;
        self.settings.check(&check)?;
        let reach = if self.shared.is_some() { Reach::Fleet } else { Reach::Process };
        let (max_size, reuse) = (self.settings.max_size.0, self.settings.reuse(None));
        bind_rules(&mut self.rules, &Binding { name: &name, reach, max_size, reuse })?;
        let cache = Cache(Engine::start(name, self.settings, self.traits, self.shared));
        Ok((cache, self.rules))
    }
}

impl<K, V> CacheBuilder<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Gives each value a TTL of its own. `None` leaves the default, and zero stores nothing.
    pub fn ttl_by(
        mut self,
        ttl: impl Fn(&K, &V) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        if self.traits.ttl.replace(Box::new(ttl)).is_some() {
            self.fault = Some(BadSetting::repeated("ttl_by"));
        }
        self
    }

    /// Gives each value the tags by which [`Cache::invalidate_tag`] finds it.
    pub fn tags_by<T>(mut self, tags: impl Fn(&K, &V) -> T + Send + Sync + 'static) -> Self
    where
        T: IntoIterator<Item: Into<String>>,
    {
        let tags = move |key: &K, value: &V| tags(key, value).into_iter().map(Into::into).collect();
        self.traits.tags.push(Box::new(tags));
        self
    }

    /// Says which values mean "not found", in place of [`Cacheable`](super::Cacheable).
    pub fn not_found_if(mut self, is_not_found: fn(&V) -> bool) -> Self {
        self.traits.is_not_found = is_not_found;
        self
    }

    /// Checks the settings and makes the cache.
    pub fn build(self) -> Result<Cache<K, V>, ConfigError> {
        self.cache(|Direct, _| Ok(())).map(|(cache, Direct)| cache)
    }
}

impl<R: CacheRules> CacheBuilder<R::Key, R::Value, R> {
    /// Adds a shared tier, such as Redis, behind the local one.
    pub fn shared(self, store: impl CacheStore) -> Self {
        let codec = self.rules.codec();
        self.shared_with(store, codec)
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<CacheLayer<R>, ConfigError> {
        self.cache(R::bind).map(|(cache, rules)| CacheLayer::new(cache, rules))
    }
}

impl<R: CacheRules> IntoLayer for CacheBuilder<R::Key, R::Value, R> {
    type Layer = CacheLayer<R>;

    fn into_layer(self, _slot: &str) -> Result<CacheLayer<R>, ConfigError> {
        self.build()
    }
}

#[doc(hidden)]
impl<K, V, R> AsMut<R> for CacheBuilder<K, V, R> {
    fn as_mut(&mut self) -> &mut R {
        &mut self.rules
    }
}
