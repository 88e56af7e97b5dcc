//! The order of a stack's layers: those round a whole call, and inside them those round each attempt.

use seawall_core::{
    admission::{AdmissionService, ForReads},
    opaque_debug,
    policy::Policy,
    protocol::{Plain, ProtocolKind},
};
use tower_layer::Layer;

use super::{
    Guards, Stack, Under,
    custom::CustomList,
    guards::{ChaosSlot, Optional},
};
use crate::{
    http::{HttpLayer, Parts},
    key::PerRequest,
    policy::{
        breaker::Breaker, bulkhead::Bulkhead, filter::KeyFilterLayer, limit::RateLimit,
        throttle::Throttle, timeout::Timeout,
    },
};

type Limit<T> = Optional<RateLimit<PerRequest<T>>>;
type AfterBreaker<T> =
    (Optional<Throttle>, (Limit<T>, (CustomList<T>, (Optional<Bulkhead<PerRequest<T>>>, ()))));
type AfterClientLimit<T> = (CustomList<T>, ForReads<(KeyFilterLayer<T>, ())>);
pub(super) type RoundAttempt<T, S, P> = AdmissionService<
    Under<Timeout<PerRequest<T>>, Under<ChaosSlot, S, P>, P>,
    Optional<Breaker<PerRequest<T>>>,
    P,
    AfterBreaker<T>,
>;
pub(super) type RoundCall<T, C, F, R, S, P> = Under<
    Timeout,
    AdmissionService<Under<F, Under<C, Under<R, S, P>, P>, P>, Limit<T>, P, AfterClientLimit<T>>,
    P,
>;

impl<T> Guards<T> {
    pub(super) fn round_attempt<S, P: ProtocolKind>(
        &self,
        inner: S,
        protocol: &P,
    ) -> RoundAttempt<T, S, P> {
        let id = protocol.service();
        let mut timeout = self.timeout.clone();
        timeout.hints_to = self.context_to;
        let service = timeout.apply(self.chaos.apply(inner, protocol.clone()), protocol.clone());
        let breaker = self.breaker.map_fixed(|it| it.for_service(id));
        let limit = self.origin_limit.map_fixed(|it| it.for_service(id));
        let bulkhead = self.bulkhead.map_fixed(|it| it.for_service(id));
        let rest = (self.throttle.clone(), (limit, (self.for_attempts.clone(), (bulkhead, ()))));
        AdmissionService::chained(service, (breaker, rest), protocol.clone())
    }
}

impl<T, C: Policy, F: Policy, R: Policy> Stack<T, C, F, R> {
    /// This stack with any tower layer round each attempt: inside the retry and the hedge, and
    /// outside the breaker and the timeout. For HTTP, call it on `.http()`.
    ///
    /// The layer must keep the service's request and error types.
    pub fn around_attempts<L>(&self, layer: L) -> (CallLayers<T, C, F, R>, L, AttemptLayers<T>) {
        (CallLayers(self.clone()), layer, AttemptLayers(self.guards.clone()))
    }

    pub(super) fn round_call<S, P: ProtocolKind>(
        &self,
        inner: S,
        protocol: &P,
    ) -> RoundCall<T, C, F, R, S, P> {
        let (guards, id) = (&self.guards, protocol.service());
        let service = self.repeat.apply(inner, protocol.clone());
        let service = self.cache.apply(service, protocol.clone());
        let service = self.fallback.apply(service, protocol.clone());
        let limit = guards.client_limit.map_fixed(|it| it.for_service(id));
        let rest = (
            guards.for_calls.clone(),
            ForReads(guards.key_filter.get().map(|filter| (filter, ()))),
        );
        let service = AdmissionService::chained(service, (limit, rest), protocol.clone());
        guards.timeout.for_calls().apply(service, protocol.clone())
    }
}

type HttpHalves<C, F, R, L> =
    (HttpLayer<CallLayers<Parts, C, F, R>>, L, HttpLayer<AttemptLayers<Parts>>);

impl<C: Policy, F: Policy, R: Policy> HttpLayer<Stack<Parts, C, F, R>> {
    /// As [`Stack::around_attempts`].
    pub fn around_attempts<L>(&self, layer: L) -> HttpHalves<C, F, R, L> {
        (
            self.map(|stack| CallLayers(stack.clone())),
            layer,
            self.map(|stack| AttemptLayers(stack.guards.clone())),
        )
    }
}

/// The layers of a stack down to its retry and hedge.
pub struct CallLayers<T, C, F, R>(Stack<T, C, F, R>);

/// The layers of a stack from its breaker inwards.
pub struct AttemptLayers<T>(Guards<T>);

opaque_debug!(CallLayers<T, C, F, R>);
opaque_debug!(AttemptLayers<T>);

impl<T, C: Clone, F: Clone, R: Clone> Clone for CallLayers<T, C, F, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for AttemptLayers<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T, C: Policy, F: Policy, R: Policy> Policy for CallLayers<T, C, F, R> {
    type Service<S, P> = RoundCall<T, C, F, R, S, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        self.0.round_call(inner, &protocol)
    }
}

impl<T> Policy for AttemptLayers<T> {
    type Service<S, P> = RoundAttempt<T, S, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        self.0.round_attempt(inner, &protocol)
    }
}

impl<S, T, C: Policy, F: Policy, R: Policy> Layer<S> for CallLayers<T, C, F, R> {
    type Service = Under<Self, S, Plain>;

    fn layer(&self, inner: S) -> Self::Service {
        self.apply(inner, Plain::default())
    }
}

crate::util::plain_layer!(AttemptLayers<T>);
