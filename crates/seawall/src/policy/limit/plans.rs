//! How a request's plan is found.

use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use seawall_core::{BoxFuture, opaque_debug};
use tokio::time::{Instant, timeout};

use super::Plan;
use crate::policy::cache::{Cache, Cacheable};

/// A call waits no longer for a lookup, which goes on without it.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// A key whose lookup has failed is left alone for this long, so that its calls spare the database.
const PAUSE: Duration = Duration::from_secs(1);
/// How many keys' pauses, and how many keys' last rows, are remembered.
const MAX_REMEMBERED: usize = 10_000;
const WARN_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) enum PlanChoice {
    /// `None` is the limit's own rate.
    Known(Option<Plan>),
    /// That of the key's latest call, for as long as its bucket is not full, and then this one.
    Latest(Option<Plan>),
    /// Its lookup has failed, and no earlier one is remembered.
    Unknown,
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

/// Looks up a row for each request, from which one or several limits take [their plans](super::RateLimitBuilder::plan_from).
///
/// ```
/// use seawall::{http::Parts, limit::{Plan, PlanLookup}, prelude::*};
///
/// #[derive(Clone, serde::Serialize)]
/// struct Tier {
///     per_second: u32,
///     per_day: u32,
/// }
///
/// async fn select_tier(tenant: u64) -> std::io::Result<Tier> {
///     Ok(Tier { per_second: 100, per_day: 1_000_000 })
/// }
///
/// let tenant = |head: &Parts| head.extensions.get::<u64>().copied();
/// let tiers = PlanLookup::new(Cache::serde_builder().name("tiers").build()?, tenant, select_tier);
/// let limit = RateLimit::per_second(1)
///     .plan_from(&tiers, |tier| Some(Plan::per_second(tier.per_second)))
///     .and(RateLimit::per_day(100).plan_from(&tiers, |tier| Some(Plan::per_day(tier.per_day))))
///     .by_key(tenant)
///     .build()?;
/// # Ok::<(), seawall::ConfigError>(())
/// ```
pub struct PlanLookup<T, Row>(Arc<Find<T, Row>>);

type Find<T, Row> = dyn Fn(&T) -> Found<Row> + Send + Sync;
type Choose<Row> = dyn Fn(&Row) -> Option<Plan> + Send + Sync;

opaque_debug!(PlanLookup<T, Row>);

enum Found<Row> {
    Nobody,
    Row(Row),
    Pending(Box<dyn Fn() -> BoxFuture<LookedUp<Row>> + Send + Sync>),
}

enum LookedUp<Row> {
    Row(Row),
    Failed { last_row: Option<Row> },
}

struct Source<Key, Row, Load> {
    cache: Cache<Key, Row>,
    load: Load,
    /// When each of the latest keys to fail may be looked up again.
    paused: quick_cache::sync::Cache<Key, Instant>,
    /// These outlast the cache's entries, so that a key keeps its plan through an outage.
    last_rows: quick_cache::sync::Cache<Key, Row>,
    next_warning: Mutex<Instant>,
}

impl<T, Row: Clone + Send + Sync + 'static> PlanLookup<T, Row> {
    /// `key` says whose row a request has, if anyone's. `load` is called once for all that miss the
    /// cache together. Keep a clone of the cache, to invalidate a row when it changes.
    ///
    /// If a load fails or takes over a second, and the cache has no stale row to give, the call goes
    /// by the plan of its bucket's latest call on this instance, or else by the last row that was
    /// loaded for the key. Up to 10,000 of those are kept, and any other key goes by the limit's own
    /// rate, counted on this instance alone. So do that key's calls for the next second. A lookup
    /// comes before the limit, so give it only keys that have been authenticated.
    pub fn new<Key, Fut, E>(
        cache: Cache<Key, Row>,
        key: impl Fn(&T) -> Option<Key> + Send + Sync + 'static,
        load: impl Fn(Key) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Key: Hash + Eq + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Row, E>> + Send + 'static,
        E: fmt::Display + Send + 'static,
    {
        let source = Arc::new(Source {
            cache,
            load,
            paused: quick_cache::sync::Cache::new(MAX_REMEMBERED),
            last_rows: quick_cache::sync::Cache::new(MAX_REMEMBERED),
            next_warning: Mutex::new(Instant::now()),
        });
        Self(Arc::new(move |request| {
            let Some(key) = key(request) else { return Found::Nobody };
            if let Some(row) = source.cache.peek(key.clone()) {
                return Found::Row(row);
            }
            let source = source.clone();
            Found::Pending(Box::new(move || Box::pin(source.clone().look_up(key.clone()))))
        }))
    }

    pub(super) fn choosing(
        &self,
        plan: Arc<Choose<Row>>,
    ) -> impl Fn(&T) -> PlanChoice + Send + Sync + use<T, Row> {
        let find = self.0.clone();
        move |request| match find(request) {
            Found::Nobody => PlanChoice::Known(None),
            Found::Row(row) => PlanChoice::Known(plan(&row)),
            Found::Pending(look_up) => {
                let plan = plan.clone();
                PlanChoice::Pending(Arc::new(move || {
                    let (row, plan) = (look_up(), plan.clone());
                    Box::pin(async move {
                        match row.await {
                            LookedUp::Row(row) => PlanChoice::Known(plan(&row)),
                            LookedUp::Failed { last_row: Some(row) } => {
                                PlanChoice::Latest(plan(&row))
                            }
                            LookedUp::Failed { last_row: None } => PlanChoice::Unknown,
                        }
                    })
                }))
            }
        }
    }
}

impl<Key, Row, Load, Fut, E> Source<Key, Row, Load>
where
    Key: Hash + Eq + Clone + Send + Sync + 'static,
    Row: Clone + Send + Sync + 'static,
    Load: Fn(Key) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Row, E>> + Send + 'static,
    E: fmt::Display + Send + 'static,
{
    async fn look_up(self: Arc<Self>, key: Key) -> LookedUp<Row> {
        if self.paused.get(&key).is_some_and(|until| Instant::now() < until) {
            return LookedUp::Failed { last_row: self.last_rows.get(&key) };
        }
        let (this, wanted) = (self.clone(), key.clone());
        let load =
            move || async move { (this.load)(wanted).await.map_err(|error| error.to_string()) };
        let problem = match timeout(LOOKUP_TIMEOUT, self.cache.get_or_load(key.clone(), load)).await
        {
            Ok(Ok(row)) => {
                self.last_rows.insert(key, Row::clone(&row));
                return LookedUp::Row(row.into_inner());
            }
            Ok(Err(error)) => error.to_string(),
            Err(late) => late.to_string(),
        };
        let last_row = self.last_rows.get(&key);
        let (now, mut next_warning) = (Instant::now(), self.next_warning.lock());
        self.paused.insert(key, now + PAUSE);
        if now >= *next_warning {
            *next_warning = now + WARN_EVERY;
            tracing::warn!(problem, "a plan could not be looked up");
        }
        LookedUp::Failed { last_row }
    }
}
