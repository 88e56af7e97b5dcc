//! The load balancer.

mod builder;
mod endpoint;
mod service;
mod set;
mod strategy;
mod trail;
mod watch;

use std::{num::NonZeroU32, sync::Arc};

use tower_layer::Layer;

pub(crate) use self::trail::Trail;
pub use self::{
    builder::BalancerBuilder,
    endpoint::{EndpointState, EndpointStatus, Visit},
    service::{BalanceService, ToEndpoint},
};
use self::{set::EndpointSet, strategy::Strategy};
use crate::{
    dispatch::opaque_debug,
    key::Global,
    protocol::{Classified, ErrorsFail, Pattern, Plain},
    task::{Alive, KeepAlive},
};

/// A changing set of services of type `S`, and the rule for choosing one. It is its own handle.
pub struct Balancer<S, K = Global>(Arc<Shared<S, K>>);

struct Shared<S, K> {
    endpoints: Arc<EndpointSet<S>>,
    reader: K,
    tasks: Alive,
    _alive: KeepAlive,
}

opaque_debug!(Balancer<S, K>);

impl Balancer<()> {
    /// Takes the endpoints in turn, whatever their weights.
    pub fn round_robin() -> BalancerBuilder {
        BalancerBuilder::new(Strategy::RoundRobin)
    }

    /// Takes the endpoints in proportion to their weights, evenly interleaved.
    pub fn weighted_round_robin() -> BalancerBuilder {
        BalancerBuilder::new(Strategy::Weighted)
    }

    /// Takes the better of two at random, by calls in flight, recent latency and recent failures.
    pub fn least_loaded() -> BalancerBuilder {
        BalancerBuilder::new(Strategy::LeastLoaded)
    }

    /// Sends each key to its own endpoint, the same on every instance. Give the builder a key.
    ///
    /// When an endpoint leaves, only its keys move. Requests without a key go round robin.
    pub fn consistent_hash() -> BalancerBuilder {
        BalancerBuilder::new(Strategy::Hashed)
    }
}

impl<S, K> Balancer<S, K> {
    /// Adds an endpoint, in place of any that has this name.
    pub fn insert(&self, name: impl Into<String>, service: S) {
        self.insert_weighted(name, NonZeroU32::MIN, service);
    }

    /// As [`insert`](Self::insert), for an endpoint that takes `weight` shares of the calls.
    pub fn insert_weighted(&self, name: impl Into<String>, weight: NonZeroU32, service: S) {
        self.0.endpoints.insert(name.into(), weight, service);
    }

    /// Sends an endpoint no more calls. Those in flight go on. False if there is none of this name.
    pub fn remove(&self, name: &str) -> bool {
        self.0.endpoints.remove(name)
    }

    /// Every endpoint, in order of name.
    pub fn endpoints(&self) -> Vec<EndpointStatus> {
        self.0.endpoints.statuses()
    }

    /// The plain service that calls the endpoints. For HTTP and gRPC, use `.http().service()`.
    pub fn service(&self) -> Balanced<S, K> {
        self.apply(ToEndpoint, Plain::default())
    }
}

impl<S, K, F: Clone> Classified<Balancer<S, K>, F> {
    /// The plain service that calls the endpoints.
    pub fn service(&self) -> Balanced<S, K, F> {
        self.layer(ToEndpoint)
    }
}

impl<S, K> Clone for Balancer<S, K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The service inside is [`ToEndpoint`], under whatever a protocol puts round a service.
impl<S, K> Pattern for Balancer<S, K> {
    type Service<I, P> = BalanceService<S, K, I, P>;

    fn apply<I, P: Clone>(&self, inner: I, protocol: P) -> Self::Service<I, P> {
        BalanceService { balancer: self.clone(), inner, protocol }
    }
}

/// The plain service that calls a [`Balancer`]'s endpoints. `C` is its classifier.
pub type Balanced<S, K = Global, C = ErrorsFail> = BalanceService<S, K, ToEndpoint, Plain<C>>;
