//! The tables of the built-in policies, and how each becomes one.

use seawall_core::{ConfigError, check::Check, context::Recipients, settings::Configurable};
use tower::util::Either;

use super::{
    limits::LIMIT,
    reload::{Reload, Scope, Table},
    stores::{SharedSettings, StoreUse},
    table::{Part, keys_of, part},
};
use crate::{
    http::{
        Parts,
        cache::{HttpCache, HttpCoalesce},
        settings::{
            FreshnessSettings, Key, KeySettings, ReplaySettings, ResponseSettings, SharingSettings,
        },
    },
    key::{Extract, Extractor, Keyed, PerRequest},
    policy::{breaker, bulkhead, cache, coalesce, fallback, hedge, retry, throttle, timeout},
    stack::{AnyStack, Guards, Optional, RetryAndHedge, Slot, Stack},
};

pub(super) struct PolicyTable {
    pub(super) name: &'static str,
    pub(super) slot: Slot,
    pub(super) parts: &'static [Part],
}

#[cfg(feature = "chaos")]
const CHAOS: &[Part] = &[part::<crate::policy::chaos::Settings>];
#[cfg(not(feature = "chaos"))]
const CHAOS: &[Part] =
    &[|path, _| Err(super::table::fault(path, "needs seawall's `chaos` feature"))];
const CACHE: &[Part] = &[
    part::<cache::Settings>,
    part::<SharingSettings>,
    part::<FreshnessSettings>,
    part::<SharedSettings>,
];

pub(super) const POLICY_TABLES: [PolicyTable; 13] = [
    table("client_limit", Slot::ClientLimit, LIMIT),
    table("fallback", Slot::Fallback, &[part::<fallback::Settings>, part::<ResponseSettings>]),
    table("cache", Slot::Cache, CACHE),
    table("coalesce", Slot::Cache, &[part::<coalesce::Settings>, part::<SharingSettings>]),
    table("retry", Slot::Retry, &[part::<retry::Settings>, part::<ReplaySettings>]),
    table("hedge", Slot::Hedge, &[part::<hedge::Settings>, part::<ReplaySettings>]),
    table("breaker", Slot::Breaker, &[part::<breaker::Settings>, part::<KeySettings>]),
    table("throttle", Slot::Throttle, &[part::<throttle::Settings>]),
    table("send_context", Slot::SendContext, &[]),
    table("origin_limit", Slot::OriginLimit, LIMIT),
    table("timeout", Slot::Timeout, &[part::<timeout::Settings>]),
    table("bulkhead", Slot::Bulkhead, &[part::<bulkhead::Settings>, part::<KeySettings>]),
    table("chaos", Slot::Chaos, CHAOS),
];

const fn table(name: &'static str, slot: Slot, parts: &'static [Part]) -> PolicyTable {
    PolicyTable { name, slot, parts }
}

/// Makes the extractor for a table, given its usual key. It also gives the settings that it went by.
pub(super) type ReadKeys<'a, T> =
    dyn Fn(&Table, Key) -> Result<(PerRequest<T>, KeySettings), ConfigError> + 'a;

type KeyedBulkhead<T> = bulkhead::BulkheadBuilder<PerRequest<T>>;

impl<'a> Reload<'a> {
    /// The policies that need no HTTP. Those of `old` stay where they can.
    pub(super) fn guards<T: 'a>(
        &mut self,
        scope: &Scope,
        old: &Guards<T>,
        keys: &ReadKeys<'_, T>,
        share_fairly: impl FnOnce(KeyedBulkhead<T>) -> KeyedBulkhead<T>,
    ) -> Result<Guards<T>, ConfigError> {
        let mut guards =
            Guards { timeout: self.timeout(scope, &old.timeout)?, ..Guards::default() };
        let limit =
            self.limiter(scope, ("client_limit", Key::caller()), keys, old.client_limit.get())?;
        guards.client_limit = Optional::Fixed(limit);
        if let Some(table) = scope.table("breaker") {
            let (extractor, keys) = keys(&table, Key::default())?;
            let new = breaker::BreakerBuilder::new(table.read()?)
                .name(&table.name)
                .reading(|own| *own = extractor)
                .build()?;
            let (running, settings) = (old.breaker.get().unwrap_or(new.clone()), new.settings());
            let has_same_keys = self.note_context(&table, keys_of(&keys));
            guards.breaker = new.for_stack().with_state_of(&running).into();
            self.updates.push(Box::new(move || {
                running.update(settings);
                if !has_same_keys {
                    running.forget_history();
                }
            }));
        }
        let limit =
            self.limiter(scope, ("origin_limit", Key::default()), keys, old.origin_limit.get())?;
        guards.origin_limit = Optional::Fixed(limit);
        if let Some(table) = scope.table("bulkhead") {
            let (extractor, keys) = keys(&table, Key::default())?;
            let new = bulkhead::BulkheadBuilder::new(table.read()?).name(&table.name);
            let new = share_fairly(new.reading(|own| *own = extractor)).build()?;
            let old = old.bulkhead.get();
            let kept = new.with_state_of(&self.keep(&table, keys_of(&keys), old.clone(), &new));
            let kept = kept.with_handles_of(old.as_ref().unwrap_or(&new));
            guards.bulkhead = kept.clone().into();
            self.updates.push(Box::new(move || kept.take_over_handles()));
        }
        Ok(guards)
    }

    /// All the built-in policies of one scope.
    pub(super) fn stack(
        &mut self,
        scope: &Scope,
        old: &AnyStack,
        keys: &ReadKeys<'_, Parts>,
    ) -> Result<AnyStack, ConfigError> {
        let (caller, _) = keys(&self.stack_table("caller"), Key::default())?;
        let by_caller = |bulkhead: KeyedBulkhead<Parts>| {
            if !caller.info().has_key {
                return bulkhead;
            }
            bulkhead.fair_share_by(move |head| caller.key(head).id)
        };
        let guards = self.guards(scope, &old.guards, keys, by_caller)?;
        let mut stack = Stack { guards, ..AnyStack::empty() };
        stack.guards.context_to = scope.table("send_context").map(|_| Recipients::All);
        if let Some(table) = scope.table("throttle") {
            let new = throttle::ThrottleBuilder::new(table.read()?).name(&table.name).build()?;
            stack.guards.throttle =
                self.keep(&table, Default::default(), old.guards.throttle.get(), &new).into();
        }
        #[cfg(feature = "chaos")]
        if let Some(table) = scope.table("chaos") {
            let new =
                crate::policy::chaos::ChaosBuilder::new(table.read()?).name(&table.name).build()?;
            stack.guards.chaos.0 =
                Some(self.keep(&table, Default::default(), old.guards.chaos.0.clone(), &new));
        }
        if let Some(table) = scope.table("fallback") {
            let answer = table.read::<ResponseSettings>()?.resolved();
            let source = fallback::Value(answer.response(&Check::layer(&table.name)?)?);
            let new =
                fallback::FallbackBuilder::new(source, table.read()?).name(&table.name).build()?;
            stack.fallback = Some(self.keep(&table, keys_of(&answer), old.fallback.clone(), &new));
        }
        if let Some(table) = scope.table("coalesce") {
            Check::layer(&table.name)?.that(
                "",
                scope.table("cache").is_none(),
                "cannot go with `cache`",
            )?;
            stack.cache = Some(Either::Right(self.coalesce(&table, old)?));
        } else if let Some(table) = scope.table("cache") {
            stack.cache = Some(Either::Left(self.cache(&table, old)?));
        }
        let (mut retry, mut hedge) = (None, None);
        if let Some(table) = scope.table("retry") {
            let new =
                retry::RetryBuilder::new(table.read()?).name(&table.name).build()?.for_requests();
            retry = Some(self.keep(&table, Default::default(), old.repeat.retry.clone(), &new));
        }
        if let Some(table) = scope.table("hedge") {
            let new =
                hedge::HedgeBuilder::new(table.read()?).name(&table.name).build()?.for_requests();
            RetryAndHedge::new(retry.clone(), Some(new.clone()))?;
            hedge = Some(self.keep(&table, Default::default(), old.repeat.hedge.clone(), &new));
        }
        Ok(Stack { repeat: RetryAndHedge::joined(retry, hedge), ..stack })
    }

    /// Every stack has one, which without a table only obeys callers' deadlines.
    fn timeout<T: 'a>(
        &mut self,
        scope: &Scope,
        old: &timeout::Timeout<PerRequest<T>>,
    ) -> Result<timeout::Timeout<PerRequest<T>>, ConfigError> {
        let table = scope.table_or_empty("timeout");
        let settings: timeout::Settings = table.read()?;
        let settings =
            if scope.table("timeout").is_some() { settings.or_usual() } else { settings };
        let new = timeout::TimeoutBuilder::new(settings).name(&table.name).build()?.for_attempts();
        Ok(self.keep(&table, Default::default(), Some(old.clone()), &new))
    }

    fn cache(&mut self, table: &Table, old: &AnyStack) -> Result<HttpCache, ConfigError> {
        let sharing = table.read::<SharingSettings>()?.resolved(self.config.default_audience);
        let freshness: FreshnessSettings = table.read()?;
        let mut context = keys_of(&sharing).into_iter().chain(keys_of(&freshness)).collect();
        let mut builder = freshness.apply(sharing.apply(HttpCache::builder()));
        builder.settings = table.read()?;
        let new = match self.stores.for_table(table, StoreUse::Cache, &mut context)? {
            #[cfg(feature = "redis")]
            Some(redis) => builder.name(&table.name).shared(redis).build()?,
            _ => builder.name(&table.name).build()?,
        };
        Ok(self.keep(table, context, old.http_cache().cloned(), &new))
    }

    fn coalesce(&mut self, table: &Table, old: &AnyStack) -> Result<HttpCoalesce, ConfigError> {
        let sharing = table.read::<SharingSettings>()?.resolved(self.config.default_audience);
        let builder = coalesce::CoalesceBuilder::new(Default::default(), table.read()?);
        let new = sharing.apply(builder).name(&table.name).build()?;
        let old = if let Some(Either::Right(old)) = &old.cache { Some(old.clone()) } else { None };
        Ok(self.keep(table, keys_of(&sharing), old, &new))
    }
}
