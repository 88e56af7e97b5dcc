//! All the tables of one stack, and the stack that they make.

use http::request::Parts;
use serde::Deserialize;
use tower::util::Either;

use super::{
    caching::{CacheTable, CoalesceTable},
    guards::{BreakerTable, BulkheadTable, LimitTable, TimeoutTable},
    keying::Key,
    recovery::{FallbackTable, FixedFallback, GrpcTable, HedgeTable, RetryTable},
    site::{RedisTable, Site, Spot},
    table::{Table, set},
};
use crate::{
    ConfigError, Hedge, HttpCache, HttpCoalesce, Retry, Stack, Timeout,
    http::{HttpExt, HttpLayer},
    stack::StackBuilder,
};

/// The type of every HTTP stack that is made from a config, whichever layers it has.
pub type HttpStack = Stack<
    Parts,
    Option<Either<HttpCache, HttpCoalesce>>,
    Option<FixedFallback>,
    Option<Either<Retry, Hedge>>,
>;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tables {
    pub(super) redis: Option<RedisTable>,
    client_limit: Option<LimitTable>,
    fallback: Option<FallbackTable>,
    cache: Option<CacheTable>,
    coalesce: Option<CoalesceTable>,
    retry: Option<RetryTable>,
    hedge: Option<HedgeTable>,
    breaker: Option<BreakerTable>,
    origin_limit: Option<LimitTable>,
    timeout: Option<TimeoutTable>,
    bulkhead: Option<BulkheadTable>,
    grpc: Option<GrpcTable>,
}

impl Tables {
    pub(super) fn for_http(&self, site: &Site) -> Result<HttpStack, ConfigError> {
        let mut stack = self.with_timeout(site);
        if let Some(table) = &self.client_limit {
            let builder = table.builder(&site.spot("client_limit"))?;
            stack = stack.client_limit(table.keying().apply(builder, Key::ClientIp));
        }
        if let Some(table) = &self.breaker {
            let builder = table.builder(&site.spot("breaker").name);
            stack = stack.breaker(table.keying().apply(builder, Key::Global));
        }
        if let Some(table) = &self.origin_limit {
            let builder = table.builder(&site.spot("origin_limit"))?;
            stack = stack.origin_limit(table.keying().apply(builder, Key::Global));
        }
        if let Some(table) = &self.bulkhead {
            let builder = table.builder().name(&site.spot("bulkhead").name);
            stack = stack.bulkhead(table.keying().apply(builder, Key::Global));
        }
        let fallback = self.fallback.as_ref().map(|table| table.build(&site.spot("fallback")));
        let cache = self.cache.as_ref().map(|table| table.build(&site.spot("cache")));
        let coalesce = self.coalesce.as_ref().map(|table| table.build(&site.spot("coalesce")));
        let retry = self.retry.as_ref().map(|table| table.build(&site.spot("retry")));
        let hedge = self.hedge.as_ref().map(|table| table.build(&site.spot("hedge")));
        stack
            .standby(fallback.transpose())
            .sharing(one_of(cache, coalesce, &site.spot("coalesce"), "cannot go with `cache`"))
            .repeating(one_of(retry, hedge, &site.spot("hedge"), "cannot go with `retry`"))
            .build()
    }

    pub(super) fn for_plain<T>(&self, site: &Site) -> Result<Stack<T>, ConfigError> {
        let whole = |is_present: bool| is_present.then_some("");
        let http_only = [
            ("client_limit", self.client_limit.as_ref().and_then(|table| table.keying().http_only)),
            ("breaker", self.breaker.as_ref().and_then(|table| table.keying().http_only)),
            ("origin_limit", self.origin_limit.as_ref().and_then(|table| table.keying().http_only)),
            ("bulkhead", self.bulkhead.as_ref().and_then(|table| table.keying().http_only)),
            ("fallback", whole(self.fallback.is_some())),
            ("cache", whole(self.cache.is_some())),
            ("coalesce", whole(self.coalesce.is_some())),
            ("retry", whole(self.retry.is_some())),
            ("hedge", whole(self.hedge.is_some())),
            ("grpc", whole(self.grpc.is_some())),
        ];
        if let Some((table, key)) = http_only.iter().find_map(|(table, key)| Some((table, (*key)?)))
        {
            return Err(site.spot(table).fault(key, "is for HTTP, not for a plain service"));
        }

        let mut stack = self.with_timeout(site);
        if let Some(table) = &self.client_limit {
            stack = stack.client_limit(table.builder(&site.spot("client_limit"))?);
        }
        if let Some(table) = &self.breaker {
            stack = stack.breaker(table.builder(&site.spot("breaker").name));
        }
        if let Some(table) = &self.origin_limit {
            stack = stack.origin_limit(table.builder(&site.spot("origin_limit"))?);
        }
        if let Some(table) = &self.bulkhead {
            stack = stack.bulkhead(table.builder().name(&site.spot("bulkhead").name));
        }
        stack.build()
    }

    pub(super) fn http_layer(&self, stack: &HttpStack) -> HttpLayer<HttpStack> {
        let grpc = self.grpc.clone().unwrap_or_default();
        let layer = set!(stack.http(), grpc => read_only_methods, idempotent_methods);
        let layer = set!(layer, self.retry.clone().unwrap_or_default() => max_replay_size);
        set!(layer, self.hedge.clone().unwrap_or_default() => max_replay_size)
    }

    /// The tables and keys that differ, and cannot change in a running stack. An empty key stands
    /// for a table that has come or gone. Every stack has a timeout, so that one may.
    pub(super) fn fixed_changes(&self, new: &Self) -> Vec<(&'static str, &'static str)> {
        let mut changes = Vec::new();
        macro_rules! compare {
            ($($table:ident),*) => {$(
                let keys = match (&self.$table, &new.$table) {
                    (Some(old), Some(new)) => old.fixed_changes(new),
                    (None, None) => Vec::new(),
                    _ => vec![""],
                };
                changes.extend(keys.into_iter().map(|key| (stringify!($table), key)));
            )*};
        }
        compare!(redis, client_limit, fallback, cache, coalesce, retry, hedge);
        compare!(breaker, origin_limit, bulkhead, grpc);
        if let (Some(old), Some(new)) = (&self.bulkhead, &new.bulkhead) {
            changes.extend(old.other_fixed_changes(new).map(|key| ("bulkhead", key)));
        }
        changes
    }

    fn with_timeout<T>(&self, site: &Site) -> StackBuilder<T> {
        let timeout = self.timeout.as_ref().map_or_else(Timeout::builder, TimeoutTable::builder);
        Stack::builder().timeout(timeout.name(&site.spot("timeout").name))
    }
}

/// Fills a place that takes one of two layers.
fn one_of<A, B>(
    first: Option<Result<A, ConfigError>>,
    second: Option<Result<B, ConfigError>>,
    of_second: &Spot<'_>,
    problem: &str,
) -> Result<Option<Either<A, B>>, ConfigError> {
    of_second.require("", first.is_none() || second.is_none(), problem)?;
    Ok(first.transpose()?.map(Either::Left).or(second.transpose()?.map(Either::Right)))
}
