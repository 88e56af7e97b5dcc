use seawall_core::{
    ConfigError, breaker::Breaker, bulkhead::Bulkhead, cache::CacheLayer, coalesce::Coalesce,
    config::IntoLayer, fallback::Fallback, filter::KeyFilterLayer, gate::Station, hedge::Hedge,
    key::Reads, limit::RateLimit, retry::Retry, share::Sharing, timeout::Timeout,
};

use super::{Guards, Off, Stack};

/// Fills the places of a [`Stack`], in any order.
///
/// Each method takes a layer's builder, or a layer that is built already and may be in other
/// stacks too. The first bad setting is reported by [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct StackBuilder<T, C = Off, F = Off, R = Off>(Result<Stack<T, C, F, R>, ConfigError>);

impl<T> StackBuilder<T> {
    pub(super) fn new() -> Self {
        Self(Timeout::builder().build().map(|timeout| {
            let (deadline, attempt) = timeout.in_stack();
            let guards = Guards {
                deadline,
                client_limit: Station::default(),
                key_filter: Station::default(),
                breaker: Station::default(),
                origin_limit: Station::default(),
                attempt,
                bulkhead: Station::default(),
            };
            Stack { guards, sharing: Off, fallback: Off, repeating: Off }
        }))
    }
}

impl<T, C, F, R> StackBuilder<T, C, F, R> {
    /// Limits what each caller may ask, before anything else is done for it.
    pub fn client_limit<K: Reads<T>>(self, limit: impl IntoLayer<Layer = RateLimit<K>>) -> Self {
        self.guard(limit.into_layer("client_limit"), |guards, limit| {
            guards.client_limit = limit.in_stack()
        })
    }

    /// Refuses reads of keys that are known not to exist.
    pub fn key_filter(self, filter: KeyFilterLayer<T>) -> Self {
        self.guard(Ok(filter), |guards, filter| guards.key_filter = filter.in_stack())
    }

    /// Stops calling the origin while it fails.
    pub fn breaker<K: Reads<T>>(self, breaker: impl IntoLayer<Layer = Breaker<K>>) -> Self {
        self.guard(breaker.into_layer("breaker"), |guards, breaker| {
            guards.breaker = breaker.in_stack()
        })
    }

    /// Limits the rate of calls that reach the origin.
    pub fn origin_limit<K: Reads<T>>(self, limit: impl IntoLayer<Layer = RateLimit<K>>) -> Self {
        self.guard(limit.into_layer("origin_limit"), |guards, limit| {
            guards.origin_limit = limit.in_stack()
        })
    }

    /// Limits the time of calls. A bare `Duration` is the limit on each attempt's response.
    pub fn timeout<K: Reads<T>>(self, timeout: impl IntoLayer<Layer = Timeout<K>>) -> Self {
        self.guard(timeout.into_layer("timeout"), |guards, timeout| {
            (guards.deadline, guards.attempt) = timeout.in_stack();
        })
    }

    /// Limits the calls in flight to the origin.
    pub fn bulkhead<K: Reads<T>>(self, bulkhead: impl IntoLayer<Layer = Bulkhead<K>>) -> Self {
        self.guard(bulkhead.into_layer("bulkhead"), |guards, bulkhead| {
            guards.bulkhead = bulkhead.in_stack()
        })
    }

    /// The stack, or the first setting that was wrong.
    pub fn build(self) -> Result<Stack<T, C, F, R>, ConfigError> {
        self.0
    }

    fn guard<L>(
        self,
        layer: Result<L, ConfigError>,
        place: impl FnOnce(&mut Guards<T>, L),
    ) -> Self {
        Self(self.0.and_then(|mut stack| {
            place(&mut stack.guards, layer?);
            Ok(stack)
        }))
    }
}

impl<T, F, R> StackBuilder<T, Off, F, R> {
    /// Answers from a cache, which also coalesces its misses.
    pub fn cache<S: Sharing>(
        self,
        cache: impl IntoLayer<Layer = CacheLayer<S>>,
    ) -> StackBuilder<T, CacheLayer<S>, F, R> {
        self.sharing(cache.into_layer("cache"))
    }

    /// Lets identical calls share one call, and stores nothing.
    pub fn coalesce<S: Sharing>(
        self,
        coalesce: impl IntoLayer<Layer = Coalesce<S>>,
    ) -> StackBuilder<T, Coalesce<S>, F, R> {
        self.sharing(coalesce.into_layer("coalesce"))
    }

    pub(crate) fn sharing<C>(self, layer: Result<C, ConfigError>) -> StackBuilder<T, C, F, R> {
        StackBuilder(self.0.and_then(|Stack { guards, fallback, repeating, .. }| {
            Ok(Stack { guards, sharing: layer?, fallback, repeating })
        }))
    }
}

impl<T, C, R> StackBuilder<T, C, Off, R> {
    /// Answers from another source when neither the cache nor the origin can.
    pub fn fallback<A>(
        self,
        fallback: impl IntoLayer<Layer = Fallback<A>>,
    ) -> StackBuilder<T, C, Fallback<A>, R> {
        self.standby(fallback.into_layer("fallback"))
    }

    pub(crate) fn standby<F>(self, layer: Result<F, ConfigError>) -> StackBuilder<T, C, F, R> {
        StackBuilder(self.0.and_then(|Stack { guards, sharing, repeating, .. }| {
            Ok(Stack { guards, sharing, fallback: layer?, repeating })
        }))
    }
}

impl<T, C, F> StackBuilder<T, C, F, Off> {
    /// Makes a failed call again.
    pub fn retry<K>(
        self,
        retry: impl IntoLayer<Layer = Retry<K>>,
    ) -> StackBuilder<T, C, F, Retry<K>> {
        self.repeating(retry.into_layer("retry"))
    }

    /// Sends a slow call a second time.
    pub fn hedge<K>(
        self,
        hedge: impl IntoLayer<Layer = Hedge<K>>,
    ) -> StackBuilder<T, C, F, Hedge<K>> {
        self.repeating(hedge.into_layer("hedge"))
    }

    pub(crate) fn repeating<R>(self, layer: Result<R, ConfigError>) -> StackBuilder<T, C, F, R> {
        StackBuilder(self.0.and_then(|Stack { guards, sharing, fallback, .. }| {
            Ok(Stack { guards, sharing, fallback, repeating: layer? })
        }))
    }
}
