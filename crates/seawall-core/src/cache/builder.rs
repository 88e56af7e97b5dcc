use std::{hash::Hash, sync::Arc, time::Duration};

use super::{
    AfterWait, Cache, CacheLayer, CacheRules, Codec,
    engine::{Engine, Shared, Traits},
    settings::Settings,
};
use crate::store::CacheStore;
use crate::{
    ConfigError,
    config::{Check, IntoLayer},
    dispatch::opaque_debug,
};

/// Marks the builder of a [`Cache`] of typed values.
#[derive(Clone, Copy, Debug)]
pub struct Direct;

/// The settings of a [`Cache`] or a [`CacheLayer`].
#[must_use]
pub struct CacheBuilder<K, V, R = Direct> {
    settings: Settings,
    traits: Traits<K, V>,
    shared: Option<Shared<K, V, dyn CacheStore>>,
    rules: R,
}

opaque_debug!(CacheBuilder<K, V, R>);

impl<K, V, R> CacheBuilder<K, V, R> {
    pub(super) fn new(default_ttl: Option<Duration>, traits: Traits<K, V>, rules: R) -> Self {
        Self { settings: Settings::new(default_ttl), traits, shared: None, rules }
    }

    /// Names the cache in logs and errors, and in a shared store, which needs a name.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = Some(name.into());
        self
    }

    /// The most bytes that the local tier holds, its own bookkeeping included.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.settings.max_size = bytes;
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

    /// How long a load may run in the background.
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
        self.settings.waiting.max_waiters = count;
        self
    }

    /// How long a caller waits for another's load before it times out.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.settings.waiting.max_wait = time;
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

    /// Adds a shared tier, with your own way of turning keys and values into bytes.
    pub fn shared_with(mut self, store: impl CacheStore, codec: impl Codec<K, V>) -> Self {
        self.shared = Some((Arc::new(store), Box::new(codec)));
        self
    }

    fn cache(
        self,
        check_rules: impl FnOnce(&R, &Check<'_>) -> Result<(), ConfigError>,
    ) -> Result<(Cache<K, V>, R), ConfigError>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        let name = self.settings.name.clone().unwrap_or_else(|| "cache".into());
        let check = Check::layer(&name)?;
        check.shared_name(self.shared.is_none() || self.settings.name.is_some())?;
        self.settings.check(&check)?;
        check_rules(&self.rules, &check)?;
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
        self.traits.ttl = Some(Box::new(ttl));
        self
    }

    /// Gives each value the tags by which [`Cache::invalidate_tag`] finds it.
    pub fn tags_by<T>(mut self, tags: impl Fn(&K, &V) -> T + Send + Sync + 'static) -> Self
    where
        T: IntoIterator<Item: Into<String>>,
    {
        let tags = move |key: &K, value: &V| tags(key, value).into_iter().map(Into::into).collect();
        self.traits.tags = Some(Box::new(tags));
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
        self.shared_with(store, R::codec())
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(mut self) -> Result<CacheLayer<R>, ConfigError> {
        if self.shared.is_some() {
            self.rules.go_shared();
        }
        self.cache(R::check).map(|(cache, rules)| CacheLayer::new(cache, rules))
    }
}

impl<R: CacheRules> IntoLayer for CacheBuilder<R::Key, R::Value, R> {
    type Layer = CacheLayer<R>;

    fn into_layer(self, _place: &str) -> Result<CacheLayer<R>, ConfigError> {
        self.build()
    }
}

#[doc(hidden)]
impl<K, V, R> AsMut<R> for CacheBuilder<K, V, R> {
    fn as_mut(&mut self) -> &mut R {
        &mut self.rules
    }
}
