//! A running stack that takes a new config.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use seawall_core::retune::Retune;
use tower::util::Either;

use super::{HttpStack, Site, StackConfig, Tables};
use crate::{ConfigError, HttpCache, http::HttpLayer};

type Assemble<S> = fn(&Tables, &Site) -> Result<S, ConfigError>;

/// A stack that was made from a [`StackConfig`]. Clones share it.
#[derive(Clone)]
pub struct LiveStack<S = HttpStack> {
    stack: S,
    site: Site,
    assemble: Assemble<S>,
    /// Its lock keeps two changes from mixing. Calls never take it.
    current: Arc<Mutex<StackConfig>>,
}

impl<S: Retune> LiveStack<S> {
    pub(super) async fn start(
        name: &str,
        config: &StackConfig,
        assemble: Assemble<S>,
    ) -> Result<Self, ConfigError> {
        let site = Site::offline(name, &config.0)?;
        #[cfg(feature = "redis")]
        let site = site.connect(&config.0).await?;
        let stack = assemble(&config.0, &site)?;
        Ok(Self { stack, site, assemble, current: Arc::new(Mutex::new(config.clone())) })
    }

    /// Takes new rates, limits, thresholds, timeouts and TTLs. Breakers' states, cached entries,
    /// spent tokens and calls in flight are kept. A key that is gone returns to its default.
    ///
    /// If a setting is wrong, or needs a restart, the error names it and nothing changes.
    pub fn apply(&self, config: &StackConfig) -> Result<(), ConfigError> {
        let mut current = self.current.lock();
        let model = (self.assemble)(&config.0, &Site::offline(&self.site.name, &config.0)?)?;
        if let [(table, key), others @ ..] = current.0.fixed_changes(&config.0).as_slice() {
            let named = |(table, key): &(&str, &str)| match *key {
                "" => format!(", as does `{table}`"),
                key => format!(", as does `{table}.{key}`"),
            };
            let change = if key.is_empty() { "adding or removing it" } else { "changing it" };
            let others: String = others.iter().map(named).collect();
            let problem = format_args!("{change} needs a restart{others}");
            return Err(self.site.spot(table).fault(key, problem));
        }
        self.stack.retune(&model);
        current.clone_from(config);
        Ok(())
    }
}

impl<S> LiveStack<S> {
    /// The stack, which has its layers' handles. For a plain service it is also the layer.
    pub fn stack(&self) -> &S {
        &self.stack
    }

    /// The connection that its `redis` table asked for, which other layers can use too.
    #[cfg(feature = "redis")]
    pub fn redis(&self) -> Option<&crate::Redis> {
        self.site.redis.as_ref()
    }
}

impl LiveStack {
    /// The layer, for an axum, tonic or hyper service or client.
    pub fn http(&self) -> HttpLayer<HttpStack> {
        self.current.lock().0.http_layer(&self.stack)
    }

    /// Its cache, if it has one.
    pub fn cache(&self) -> Option<&HttpCache> {
        if let Some(Either::Left(cache)) = self.stack.cache() { Some(cache) } else { None }
    }
}

impl<S> fmt::Debug for LiveStack<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveStack").field("name", &self.site.name).finish_non_exhaustive()
    }
}
