use seawall_core::{
    ConfigError, breaker::Breaker, bulkhead::Bulkhead, cache::CacheLayer, coalesce::Coalesce,
    config::IntoLayer, fallback::Fallback, filter::KeyFilterLayer, gate::Station, key::Reads,
    limit::RateLimit, share::Sharing, timeout::Timeout,
};

use super::{Guards, Off, Stack};

/// Fills the places of a [`Stack`], in any order.
///
/// Each method takes a layer's builder, or a layer that is built already and may be in other
/// stacks too. The first bad setting is reported by [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct StackBuilder<T, C = Off, F = Off>(Result<Stack<T, C, F>, ConfigError>);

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
            Stack { guards, sharing: Off, fallback: Off }
        }))
    }
}

impl<T, C, F> StackBuilder<T, C, F> {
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
    pub fn build(self) -> Result<Stack<T, C, F>, ConfigError> {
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

impl<T, F> StackBuilder<T, Off, F> {
    /// Answers from a cache, which also coalesces its misses.
    pub fn cache<R: Sharing>(
        self,
        cache: impl IntoLayer<Layer = CacheLayer<R>>,
    ) -> StackBuilder<T, CacheLayer<R>, F> {
        self.sharing(cache.into_layer("cache"))
    }

    /// Lets identical calls share one call, and stores nothing.
    pub fn coalesce<R: Sharing>(
        self,
        coalesce: impl IntoLayer<Layer = Coalesce<R>>,
    ) -> StackBuilder<T, Coalesce<R>, F> {
        self.sharing(coalesce.into_layer("coalesce"))
    }

    fn sharing<C>(self, layer: Result<C, ConfigError>) -> StackBuilder<T, C, F> {
        StackBuilder(self.0.and_then(|Stack { guards, fallback, .. }| {
            Ok(Stack { guards, sharing: layer?, fallback })
        }))
    }
}

impl<T, C> StackBuilder<T, C, Off> {
    /// Answers from another source when neither the cache nor the origin can.
    pub fn fallback<A>(
        self,
        fallback: impl IntoLayer<Layer = Fallback<A>>,
    ) -> StackBuilder<T, C, Fallback<A>> {
        StackBuilder(self.0.and_then(|Stack { guards, sharing, .. }| {
            Ok(Stack { guards, sharing, fallback: fallback.into_layer("fallback")? })
        }))
    }
}
