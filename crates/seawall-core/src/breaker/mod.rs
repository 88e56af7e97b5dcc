//! The circuit breaker.

mod builder;
mod circuit;
mod circuits;
mod engine;
mod handle;
mod service;
#[cfg(test)]
mod tests;
mod ticket;
mod window;

use std::{sync::Arc, time::Duration};

pub use self::{
    builder::BreakerBuilder,
    circuits::Circuits,
    engine::State,
    handle::{BreakerHandle, Transition, Transitions},
    service::BreakerService,
    ticket::Ticket,
    window::Window,
};
use crate::{
    config::into_layer,
    gate::{Door, Gated, Station},
    key::{Global, PerRequest, Reader, Reads},
    protocol::{Pattern, plain_layer},
};

/// A layer that stops calling a failing service, and probes it until it recovers.
#[derive(Clone, Debug)]
pub struct Breaker<K = Global>(Arc<Door<Circuits, K>>);

impl Breaker {
    /// A builder with the default settings.
    pub fn builder() -> BreakerBuilder {
        BreakerBuilder::new(Duration::from_secs(60))
    }
}

impl<K: Reader> Breaker<K> {
    /// A handle that reads and controls this breaker.
    pub fn handle(&self) -> BreakerHandle {
        BreakerHandle::new(self.0.gate.clone())
    }

    #[doc(hidden)]
    pub fn in_stack<T>(&self) -> Station<Circuits, T>
    where
        K: Reads<T>,
    {
        self.0.in_stack()
    }
}

impl<T> Station<Circuits, T> {
    /// The handle of the breaker in this place.
    pub fn handle(&self) -> Option<BreakerHandle> {
        self.gate().map(BreakerHandle::new)
    }
}

impl Pattern for Breaker {
    type Service<S, P> = BreakerService<S, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        BreakerService::new(inner, self.0.clone(), protocol)
    }
}

/// Which circuit applies is not known until the request is, so readiness cannot be forwarded.
impl<T> Pattern for Breaker<PerRequest<T>> {
    type Service<S, P> = Gated<S, Circuits, PerRequest<T>, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        Gated::new(inner, Some(self.0.clone()), protocol)
    }
}

plain_layer!(Breaker<K>);
into_layer!(BreakerBuilder => Breaker<K: Reader>);
