use seawall_core::{
    ConfigError,
    admission::{Admission, AdmissionLayer},
    check::Check,
    context::Recipients,
    watch::Watched,
};

use super::{Guards, Off, RetryAndHedge, Stack, Stage, custom::CustomPolicy};
use crate::{
    key::Extract,
    policy::{
        breaker::Breaker, bulkhead::Bulkhead, cache::CacheLayer, coalesce::Coalesce,
        fallback::Fallback, filter::KeyFilterLayer, hedge::Hedge, limit::RateLimit, retry::Retry,
        share::Sharing, throttle::Throttle, timeout::Timeout,
    },
    util::IntoLayer,
};

const TAKES_ONE: &str = "a stack takes only one. Add the other with a `.layer()` of its own";

/// A place in a stack, named as the builder's method that fills it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the methods say what they are")]
pub enum Slot {
    ClientLimit,
    Fallback,
    KeyFilter,
    /// The cache or the coalescer.
    Cache,
    Retry,
    Hedge,
    Breaker,
    OriginLimit,
    Timeout,
    Bulkhead,
    Throttle,
    SendContext,
    Chaos,
}

impl Slot {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ClientLimit => "client_limit",
            Self::Fallback => "fallback",
            Self::KeyFilter => "key_filter",
            Self::Cache => "cache",
            Self::Retry => "retry",
            Self::Hedge => "hedge",
            Self::Breaker => "breaker",
            Self::OriginLimit => "origin_limit",
            Self::Timeout => "timeout",
            Self::Bulkhead => "bulkhead",
            Self::Throttle => "throttle",
            Self::SendContext => "send_context",
            Self::Chaos => "chaos",
        }
    }
}

/// Fills the slots of a [`Stack`], in any order.
///
/// Each method takes a layer's builder, or a layer that is built already and may be in other
/// stacks too. A slot takes one layer. The first bad setting, or a slot that is filled twice, is
/// reported by [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct StackBuilder<T, C = Off, F = Off, R = Off> {
    stack: Result<Stack<T, C, F, R>, ConfigError>,
    /// The slots that have been filled or turned off.
    pub(super) slots: Vec<Slot>,
    /// The slots that a preset has filled.
    preset: Vec<Slot>,
}

impl<T> StackBuilder<T> {
    pub(super) fn new() -> Self {
        Self { stack: Ok(Stack::of(Guards::default())), slots: Vec::new(), preset: Vec::new() }
    }
}

impl<T, C, F, R> StackBuilder<T, C, F, R> {
    /// Limits what each caller may ask, before anything else is done for it.
    pub fn client_limit<K: Extract<T>>(self, policy: impl IntoLayer<Layer = RateLimit<K>>) -> Self {
        self.guard(Slot::ClientLimit, policy, |guards, policy| {
            guards.client_limit = policy.per_request().into()
        })
    }

    /// Refuses reads of keys that are known not to exist.
    pub fn key_filter(self, filter: KeyFilterLayer<T>) -> Self {
        self.fill(Slot::KeyFilter, |mut stack| {
            stack.guards.key_filter = filter.into();
            Ok(stack)
        })
    }

    /// Stops calling the origin while it fails.
    pub fn breaker<K: Extract<T>>(self, policy: impl IntoLayer<Layer = Breaker<K>>) -> Self {
        self.guard(Slot::Breaker, policy, |guards, policy| {
            guards.breaker = policy.for_stack().into()
        })
    }

    /// Holds calls back while the origin sheds them.
    pub fn throttle(self, policy: impl IntoLayer<Layer = Throttle>) -> Self {
        self.guard(Slot::Throttle, policy, |guards, policy| guards.throttle = policy.into())
    }

    /// Tells the origin of each HTTP or gRPC call's deadline and priority, and whether it will be
    /// retried, whatever its host.
    pub fn send_context(self) -> Self {
        self.send_context_to(Recipients::All)
    }

    pub(super) fn send_context_to(self, recipients: Recipients) -> Self {
        self.fill(Slot::SendContext, |mut stack| {
            stack.guards.context_to = Some(recipients);
            Ok(stack)
        })
    }

    /// Limits the rate of calls that reach the origin.
    pub fn origin_limit<K: Extract<T>>(self, policy: impl IntoLayer<Layer = RateLimit<K>>) -> Self {
        self.guard(Slot::OriginLimit, policy, |guards, policy| {
            guards.origin_limit = policy.per_request().into()
        })
    }

    /// Limits the time of calls. A bare `Duration` is the limit on each attempt's response.
    pub fn timeout<K: Extract<T>>(self, policy: impl IntoLayer<Layer = Timeout<K>>) -> Self {
        self.guard(Slot::Timeout, policy, |guards, policy| guards.timeout = policy.for_attempts())
    }

    /// Limits the calls in flight to the origin.
    pub fn bulkhead<K: Extract<T>>(self, policy: impl IntoLayer<Layer = Bulkhead<K>>) -> Self {
        self.guard(Slot::Bulkhead, policy, |guards, policy| {
            guards.bulkhead = policy.per_request().into()
        })
    }

    /// Injects faults in place of the origin, inside all the other layers.
    #[cfg(feature = "chaos")]
    pub fn chaos(self, policy: impl IntoLayer<Layer = crate::policy::chaos::Chaos>) -> Self {
        self.guard(Slot::Chaos, policy, |guards, policy| guards.chaos.0 = Some(policy))
    }

    /// Adds a policy of your own. A stage takes any number, and asks them in the order given.
    pub fn admission<A>(mut self, stage: Stage, layer: AdmissionLayer<A>) -> Self
    where
        A: Admission<T> + Watched + Send + Sync + 'static,
    {
        if let Ok(stack) = &mut self.stack {
            stack.guards.list(stage).push(CustomPolicy::new(layer.name(), layer.clone()));
        }
        self
    }

    /// Leaves a slot empty, although a preset or the defaults of a [route](super::Routes) fill it.
    pub fn without(self, slot: Slot) -> Self {
        let is_fixed = slot == Slot::Retry && self.preset.contains(&slot);
        self.fill(slot, |mut stack| {
            Check::layer(slot.name())?.that(
                "",
                !is_fixed,
                "a preset's cannot be taken out. Give it one attempt",
            )?;
            stack.guards.take_slot(slot, &Guards::default());
            Ok(stack)
        })
    }

    /// Lets the slots that have been filled so far be filled again.
    pub(super) fn into_preset(self) -> Self {
        Self { stack: self.stack, slots: Vec::new(), preset: self.slots }
    }

    /// The stack, or the first setting that was wrong.
    pub fn build(self) -> Result<Stack<T, C, F, R>, ConfigError> {
        self.stack
    }

    fn guard<L>(
        self,
        slot: Slot,
        policy: impl IntoLayer<Layer = L>,
        put: impl FnOnce(&mut Guards<T>, L),
    ) -> Self {
        self.fill(slot, |mut stack| {
            put(&mut stack.guards, policy.into_layer(slot.name())?);
            Ok(stack)
        })
    }

    fn fill<D, G, S>(
        mut self,
        slot: Slot,
        fill: impl FnOnce(Stack<T, C, F, R>) -> Result<Stack<T, D, G, S>, ConfigError>,
    ) -> StackBuilder<T, D, G, S> {
        let stack = self.stack.and_then(|stack| {
            Check::layer(slot.name())?.that("", !self.slots.contains(&slot), TAKES_ONE)?;
            fill(stack)
        });
        self.slots.push(slot);
        StackBuilder { stack, slots: self.slots, preset: self.preset }
    }

    fn share<L>(self, layer: Result<L, ConfigError>) -> StackBuilder<T, L, F, R> {
        self.fill(Slot::Cache, |Stack { guards, fallback, repeat, .. }| {
            Ok(Stack { guards, cache: layer?, fallback, repeat })
        })
    }

    fn repeat<L>(
        self,
        slot: Slot,
        layer: impl FnOnce(R) -> Result<L, ConfigError>,
    ) -> StackBuilder<T, C, F, L> {
        self.fill(slot, |Stack { guards, cache, fallback, repeat }| {
            Ok(Stack { guards, cache, fallback, repeat: layer(repeat)? })
        })
    }
}

impl<T, F, R> StackBuilder<T, Off, F, R> {
    /// Answers from a cache, which also coalesces its misses.
    pub fn cache<S: Sharing>(
        self,
        cache: impl IntoLayer<Layer = CacheLayer<S>>,
    ) -> StackBuilder<T, CacheLayer<S>, F, R> {
        self.share(cache.into_layer("cache"))
    }

    /// Lets identical calls share one call, and stores nothing.
    pub fn coalesce<S: Sharing>(
        self,
        coalesce: impl IntoLayer<Layer = Coalesce<S>>,
    ) -> StackBuilder<T, Coalesce<S>, F, R> {
        self.share(coalesce.into_layer("coalesce"))
    }
}

impl<T, C, R> StackBuilder<T, C, Off, R> {
    /// Answers from another source when neither the cache nor the origin can.
    pub fn fallback<A>(
        self,
        fallback: impl IntoLayer<Layer = Fallback<A>>,
    ) -> StackBuilder<T, C, Fallback<A>, R> {
        self.fill(Slot::Fallback, |Stack { guards, cache, repeat, .. }| {
            Ok(Stack { guards, cache, fallback: fallback.into_layer("fallback")?, repeat })
        })
    }
}

impl<T, C, F> StackBuilder<T, C, F, Off> {
    /// Makes a failed call again.
    pub fn retry<K>(
        self,
        retry: impl IntoLayer<Layer = Retry<K>>,
    ) -> StackBuilder<T, C, F, Retry<K>> {
        self.repeat(Slot::Retry, |Off| retry.into_layer("retry"))
    }

    /// Sends a slow call a second time.
    pub fn hedge<K>(
        self,
        hedge: impl IntoLayer<Layer = Hedge<K>>,
    ) -> StackBuilder<T, C, F, Hedge<K>> {
        self.repeat(Slot::Hedge, |Off| hedge.into_layer("hedge"))
    }
}

impl<T, C, F, K> StackBuilder<T, C, F, Retry<K>> {
    /// Replaces a preset's retry.
    pub fn retry<N>(
        self,
        retry: impl IntoLayer<Layer = Retry<N>>,
    ) -> StackBuilder<T, C, F, Retry<N>> {
        self.repeat(Slot::Retry, |_| retry.into_layer("retry"))
    }

    /// Also sends a slow attempt a second time, at the cost of the retry's budget.
    pub fn hedge<H>(
        self,
        hedge: impl IntoLayer<Layer = Hedge<H>>,
    ) -> StackBuilder<T, C, F, RetryAndHedge<K, H>> {
        self.repeat(Slot::Hedge, |retry| {
            RetryAndHedge::new(Some(retry), Some(hedge.into_layer("hedge")?))
        })
    }
}

impl<T, C, F, H> StackBuilder<T, C, F, Hedge<H>> {
    /// Also makes a failed call again. The hedge then spends this retry's budget.
    pub fn retry<K>(
        self,
        retry: impl IntoLayer<Layer = Retry<K>>,
    ) -> StackBuilder<T, C, F, RetryAndHedge<K, H>> {
        self.repeat(Slot::Retry, |hedge| {
            RetryAndHedge::new(Some(retry.into_layer("retry")?), Some(hedge))
        })
    }
}
