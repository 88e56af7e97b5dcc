//! What a cache shows to an operator, and how an operator invalidates it.

use std::hash::Hash;

use seawall_core::watch::{Command, CommandError, CommandFuture, Watched};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ByKey, Cache, CacheLayer};
use crate::{policy::share::Sharing, store::StoreError};

impl<K, V> Cache<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    fn counts_and_settings(&self) -> Value {
        let stats = self.stats();
        json!({
            "type": "cache",
            "hit_rate": stats.hit_rate(),
            "hits": stats.hits,
            "shared_hits": stats.shared_hits,
            "stale": stats.stale,
            "coalesced": stats.coalesced,
            "misses": stats.misses,
            "load_errors": stats.load_errors,
            "store_errors": stats.store_errors,
            "entries": stats.entries,
            "bytes": stats.size,
            "loading": stats.loading,
            "settings": *self.0.engine.settings(),
        })
    }

    /// `by_key` invalidates a key that is given as JSON.
    fn obey(
        &self,
        command: Command,
        by_key: impl FnOnce(Value) -> CommandFuture,
    ) -> Option<CommandFuture> {
        let cache = self.clone();
        match command {
            Command::Invalidate(key) => Some(by_key(key)),
            Command::InvalidateTag(tag) => {
                Some(Box::pin(async move { Ok(cache.invalidate_tag(&tag).await?) }))
            }
            _ => None,
        }
    }
}

impl<R: Sharing> CacheLayer<R> {
    pub(crate) fn counts_and_settings(&self) -> Value {
        self.latest().cache.counts_and_settings()
    }

    pub(crate) fn obey(
        &self,
        command: Command,
        by_key: impl FnOnce(Value) -> CommandFuture,
    ) -> Option<CommandFuture> {
        self.latest().cache.obey(command, by_key)
    }
}

impl<K, V> Watched for Cache<K, V>
where
    K: DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    fn snapshot(&self) -> Option<Value> {
        Some(self.counts_and_settings())
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        let cache = self.clone();
        self.obey(command, |key| {
            Box::pin(async move {
                let key = serde_json::from_value(key)
                    .map_err(|error| CommandError::Invalid(error.to_string()))?;
                Ok(cache.invalidate(key).await?)
            })
        })
    }
}

impl<Req, K, V> Watched for CacheLayer<ByKey<Req, K, V>>
where
    ByKey<Req, K, V>: Sharing,
{
    fn snapshot(&self) -> Option<Value> {
        Some(self.counts_and_settings())
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        let problem = "to invalidate its keys, watch the `Cache` that this layer was made from";
        self.obey(command, |_| Box::pin(async { Err(CommandError::Invalid(problem.into())) }))
    }
}

impl From<StoreError> for CommandError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(format!("invalidated here, and in Redis once it is back: {error}"))
    }
}
