//! A running stack that takes a new config.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use seawall_core::{
    ConfigError,
    telemetry::unrecorded,
    watch::{Command, CommandFuture, Visit, Watched, join, walk},
};
use serde_json::Value;
use tower_layer::Layer;

#[cfg(feature = "redis")]
use super::stores::RunningRedis;
use super::{
    StackConfig,
    reload::{Contexts, Reload},
    reloadable::Reloadable,
    stores::Stores,
    tree::Map,
};
#[cfg(feature = "redis")]
use crate::redis::Redis;
use crate::{
    http::{HttpExt, HttpLayer, cache::HttpCache},
    stack::HttpStack,
    store::StoreError,
};

/// A stack that was made from a [`StackConfig`]. Clones share it.
#[derive(Clone)]
pub struct LiveStack<S = HttpStack> {
    stack: S,
    shared: Arc<LiveState>,
}

#[derive(Default)]
struct LiveState {
    name: String,
    /// Its lock keeps two changes from mixing. Calls never take it.
    running: Mutex<(StackConfig, Contexts)>,
    /// The first cache of the defaults, which leads to any that has taken its place.
    cache: OnceLock<HttpCache>,
    #[cfg(feature = "redis")]
    redis: [RunningRedis; 2],
    #[cfg(feature = "redis")]
    runtime: Option<tokio::runtime::Handle>,
}

pub(super) fn check(config: &StackConfig) -> Result<(), ConfigError> {
    unrecorded(|| {
        let stores = Stores::new(&config.tables)?;
        load(&mut HttpStack::empty(), "", config, &stores, &Contexts::new()).map(drop)
    })
}

fn load(
    stack: &mut impl Reloadable,
    name: &str,
    config: &StackConfig,
    stores: &Stores,
    old_contexts: &Contexts,
) -> Result<Contexts, ConfigError> {
    let mut reload = Reload {
        name,
        config,
        stores,
        old_contexts,
        contexts: Contexts::new(),
        updates: Vec::new(),
    };
    stack.load(&mut reload)?;
    Ok(std::mem::take(&mut reload.contexts))
}

impl<S: Reloadable> LiveStack<S> {
    pub(super) async fn start(name: &str, config: &StackConfig) -> Result<Self, ConfigError> {
        let shared = LiveState {
            name: name.into(),
            #[cfg(feature = "redis")]
            runtime: tokio::runtime::Handle::try_current().ok(),
            ..LiveState::default()
        };
        let mut stack = S::empty();
        for first_attempt in shared.reload(&mut stack, config)? {
            first_attempt.await;
        }
        Ok(Self { stack, shared: Arc::new(shared) })
    }

    /// Takes a new config. A policy that can take its new settings keeps its state, and any other is
    /// replaced. Calls in flight go on. A key that is gone returns to its default.
    ///
    /// If a setting is wrong, the error names it and nothing changes.
    pub fn apply(&self, config: &StackConfig) -> Result<(), ConfigError> {
        self.shared.reload(&mut self.stack.clone(), config).map(drop)
    }
}

impl LiveState {
    /// Gives the first attempt of each connection that it has started.
    fn reload<S: Reloadable>(
        &self,
        stack: &mut S,
        config: &StackConfig,
    ) -> Result<Vec<impl Future + use<S>>, ConfigError> {
        let (running, contexts) = &mut *self.running.lock();
        let mut config = config.clone();
        config.keys.inherit(&running.keys);
        config.kinds.inherit(&running.kinds);
        config.default_audience = config.default_audience.or(running.default_audience);

        let wanted = Stores::new(&config.tables)?;
        *contexts = load(stack, &self.name, &config, &self.handles_for(&wanted), contexts)?;
        *running = config;
        if let Some(cache) = stack.default_cache() {
            let earlier = self.cache.get_or_init(|| cache.clone()).latest();
            if !earlier.is(&cache) {
                earlier.retire(Some(&cache));
            }
        }
        Ok(self.switch_to(&wanted))
    }

    #[cfg(feature = "redis")]
    fn handles_for(&self, wanted: &Stores) -> Stores {
        let [main, limits] = &self.redis;
        Stores {
            main: main.handle_for(wanted.main.as_ref()),
            limits: limits.handle_for(wanted.limits.as_ref()),
        }
    }

    #[cfg(feature = "redis")]
    fn switch_to(&self, wanted: &Stores) -> Vec<impl Future + use<>> {
        let pairs = self.redis.iter().zip([&wanted.main, &wanted.limits]);
        pairs
            .filter_map(|(running, wanted)| {
                running.switch_to(wanted.as_ref(), self.runtime.as_ref())
            })
            .collect()
    }

    #[cfg(not(feature = "redis"))]
    fn handles_for(&self, wanted: &Stores) -> Stores {
        wanted.clone()
    }

    #[cfg(not(feature = "redis"))]
    fn switch_to(&self, _wanted: &Stores) -> Vec<std::future::Ready<()>> {
        Vec::new()
    }
}

impl<S> LiveStack<S> {
    /// The stack, which has its layers' handles. For a plain service it is also the layer.
    ///
    /// A handle follows its policy through any reload that keeps the policy's table. A limiter's handle
    /// for one key does not, so call its `key` when you need one.
    pub fn stack(&self) -> &S {
        &self.stack
    }

    /// The connection that its `redis` table asks for, which other layers can use too.
    #[cfg(feature = "redis")]
    pub fn redis(&self) -> Option<&Redis> {
        self.shared.redis[0].get()
    }

    /// The connection to its `limits_url`.
    #[cfg(feature = "redis")]
    pub fn limits_redis(&self) -> Option<&Redis> {
        self.shared.redis[1].get()
    }
}

impl LiveStack {
    /// The layer, for an axum, tonic or hyper service or client.
    pub fn http(&self) -> HttpLayer<HttpStack> {
        self.stack.http()
    }

    /// As [`HttpCache::shutdown`], for every cache. Call it after the last request, before the program ends.
    pub async fn shutdown(&self) -> Result<(), StoreError> {
        let retired = self.stack.retired().clone().into_iter().filter(HttpCache::has_backlog);
        let mut caches: tokio::task::JoinSet<_> =
            self.stack.caches().into_iter().chain(retired).map(HttpCache::drain).collect();
        let mut result = Ok(());
        while let Some(Ok(next)) = caches.join_next().await {
            result = result.and(next);
        }
        result
    }

    /// The cache of its top-level table, if it has one. For those of routes too, see
    /// [`HttpStack::caches`]. A cache's handle follows any reload.
    pub fn cache(&self) -> Option<&HttpCache> {
        self.stack.default_cache().and(self.shared.cache.get()).map(HttpCache::latest)
    }
}

impl<S: Layer<Inner>, Inner> Layer<Inner> for LiveStack<S> {
    type Service = S::Service;

    fn layer(&self, inner: Inner) -> S::Service {
        self.stack.layer(inner)
    }
}

impl<S: Watched> Watched for LiveStack<S> {
    fn members(&self, visit: &mut Visit<'_>) {
        let contexts = self.shared.running.lock().1.clone();
        walk("", &self.stack, &mut |name, policy| {
            visit(name, &InContext(policy, contexts.get(&join(&self.shared.name, name))));
        });
        #[cfg(feature = "redis")]
        visit("redis", &self.redis().cloned());
        #[cfg(feature = "redis")]
        visit("limits_redis", &self.limits_redis().cloned());
    }
}

/// A policy, with the keys of its table that are not its own settings.
struct InContext<'a>(&'a dyn Watched, Option<&'a Map>);

impl Watched for InContext<'_> {
    fn snapshot(&self) -> Option<Value> {
        let mut snapshot = self.0.snapshot()?;
        if let Some(settings) = snapshot.get_mut("settings").and_then(Value::as_object_mut) {
            settings.extend(self.1.cloned().unwrap_or_default());
        }
        Some(snapshot)
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        self.0.command(command)
    }
}

impl<S> fmt::Debug for LiveStack<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveStack").field("name", &self.shared.name).finish_non_exhaustive()
    }
}
