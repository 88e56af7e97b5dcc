//! How a request's plan is found.

use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use seawall_core::BoxFuture;
use tokio::time::timeout;

use super::Plan;
use crate::policy::cache::{Cache, Cacheable};

/// A call waits no longer for a lookup, which goes on without it.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum PlanChoice {
    /// `None` is the limit's own rate.
    Known(Option<Plan>),
    /// That of the key's latest call, for as long as its bucket is not full.
    Latest,
    /// It must be looked up.
    Pending(Arc<dyn Fn() -> BoxFuture<Self> + Send + Sync>),
}

impl Cacheable for Plan {
    fn heap_size(&self) -> usize {
        0
    }
}

impl fmt::Debug for PlanChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PlanChoice")
    }
}

impl PlanChoice {
    pub(super) fn is_pending(&self) -> bool {
        matches!(self, Self::Pending(_))
    }

    pub(super) async fn look_up(&mut self) {
        if let Self::Pending(lookup) = self {
            *self = lookup().await;
        }
    }
}

/// Gives each key's plan from the cache, or else a way to load it.
pub(super) fn cached<Key, Fut, E>(
    cache: Cache<Key, Option<Plan>>,
    load: impl Fn(Key) -> Fut + Send + Sync + 'static,
) -> impl Fn(Key) -> PlanChoice + Send + Sync
where
    Key: Hash + Eq + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<Option<Plan>, E>> + Send + 'static,
    E: fmt::Display + Send + 'static,
{
    let load = Arc::new(load);
    move |key| {
        if let Some(plan) = cache.peek(key.clone()) {
            return PlanChoice::Known(plan);
        }
        let (cache, load) = (cache.clone(), load.clone());
        PlanChoice::Pending(Arc::new(move || {
            let (cache, load, key) = (cache.clone(), load.clone(), key.clone());
            Box::pin(async move {
                let loaded = cache.get_or_load(key.clone(), move || async move {
                    load(key).await.map_err(|error| error.to_string())
                });
                match timeout(LOOKUP_TIMEOUT, loaded).await {
                    Ok(Ok(plan)) => return PlanChoice::Known(*plan),
                    Ok(Err(error)) => tracing::debug!(%error, "a plan could not be looked up"),
                    Err(_) => tracing::debug!("a plan was not looked up in time"),
                }
                PlanChoice::Latest
            })
        }))
    }
}
