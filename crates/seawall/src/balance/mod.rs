//! Spreads calls over several endpoints, and steers round those that fail.
//!
//! ```
//! use seawall::prelude::*;
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let replica = |name: &'static str| (name, service_fn(move |()| async move { Ok::<_, BoxError>(name) }));
//! let balancer = Balancer::round_robin().over([replica("a"), replica("b")])?;
//!
//! assert_eq!(balancer.service().oneshot(()).await?, "a");
//! balancer.remove("a");
//! assert_eq!(balancer.service().oneshot(()).await?, "b");
//! # Ok(()) }
//! ```
//!
//! A balancer is a service, so a stack goes round it. With the `client` feature, endpoints can be
//! HTTP or gRPC servers at base URLs, and requests need only a path:
//!
//! ```
//! # #[cfg(feature = "client")]
//! # fn example() -> Result<(), seawall::ConfigError> {
//! use seawall::prelude::*;
//!
//! let replicas = Balancer::least_loaded().over_urls(["http://10.0.0.1:8080", "http://10.0.0.2:8080"])?;
//! let stack: Stack<_, _, _, Retry> = Stack::builder().retry(Retry::builder()).breaker(Breaker::builder()).build()?;
//! let client = stack.http().layer(replicas.http().service());
//! # let _: axum::Router = axum::Router::new().fallback_service(client);
//! # Ok(()) }
//! ```
//!
//! With `client-tls` the URLs can be `https://`. `Tls` names a private authority or a client certificate.
//!
//! | Endpoints come from | Call |
//! |---|---|
//! | a list | `over`, or `over_urls` |
//! | your own code, at any time | [`insert`](Balancer::insert), [`remove`](Balancer::remove) |
//! | a tower `Discover` stream | [`discover`](Balancer::discover) |
//! | a DNS name, or any lookup on a timer | `follow_dns`, [`follow`](Balancer::follow) |
//!
//! # Failover
//!
//! An HTTP or gRPC call that no server saw is sent again, elsewhere if need be, whatever its method and
//! with no retry layer. That covers a refused connection and one that was being retired, for endpoints
//! that are an `Upstream`. Of a bare tonic channel's errors only the first can be told, so balance over
//! `Upstream::with_client(url, channel)`. A write that may have run is never sent again.
//!
//! An endpoint is ejected when it does far worse than the others. So a bad URL, an overload or an
//! outage that they all share ejects none. In a large fleet, the others are a sample of 32. A call counts against it if it fails, or if its caller leaves
//! after twice as long as another endpoint takes. For HTTP, the stack's classifier says what fails.
//!
//! | Setting | Default |
//! |---|---|
//! | Ejected after | 5 failures in a row, and more if the others fail too. 20 to take out more than half |
//! | Probed after | 5 s, doubling up to 30 s |
//! | Back after | one probe that succeeds. One that was shedding load is also back once the others shed |
//! | [`slow_start`](BalancerBuilder::slow_start) | 10 s, for one that is new or back |
//! | [`check_health`](Balancer::check_health) | off |
//! | Time to connect to a base URL, with its TLS handshake | 2 s |
//!
//! [`ejection`](BalancerBuilder::ejection) sets thresholds and times of your own.
//!
//! When all are out, calls are spread as usual over those that pass their health checks, or over all
//! if none does. Whether to stop calling is for the stack's breaker to decide. With no endpoints, a
//! call is refused with [`Rejection::NoEndpoint`](crate::Rejection).
//!
//! A 429 ejects nothing. [`least_loaded`](Balancer::least_loaded) steers round it all the same: each
//! recent failure or refusal after the first makes an endpoint's load count a quarter more.
//!
//! A choice takes about as long among a thousand endpoints as among three, except that to hash a key
//! that has not come lately takes a nanosecond for each.
//!
//! This balances requests. Balancing by IP address or at the link layer, as anycast, ECMP and IPVS
//! do, belongs to the network below it.

mod builder;
mod endpoint;
mod failover;
mod load;
mod members;
mod outlier;
mod permit;
mod service;
mod set;
mod strategy;
#[cfg(feature = "client-tls")]
mod tls;
mod watch;

use std::{num::NonZeroU32, sync::Arc};

use seawall_core::{
    opaque_debug,
    policy::{Innermost, Policy},
    protocol::{ErrorsFail, Plain, ProtocolKind},
    watch::Watched,
};
use serde_json::{Value, json};

#[cfg(feature = "client-tls")]
pub use self::tls::{Tls, TlsBuilder};
pub use self::{
    builder::BalancerBuilder,
    endpoint::{EndpointState, EndpointStatus},
};
pub(crate) use self::{
    failover::{Failover, NextSending},
    permit::EndpointPermit,
    service::{BalanceService, ToEndpoint},
};
use self::{set::EndpointSet, strategy::Strategy};
pub use crate::http::layer::HttpBalanced;
#[cfg(feature = "client")]
pub use crate::http::upstream::{
    HealthCheck, HyperClient, InvalidUrl, Upstream, UpstreamBalancerExt, UpstreamBuilderExt,
};
use crate::{
    key::Global,
    util::task::{Alive, KeepAlive},
};

/// Without its feature there is none.
#[cfg(all(feature = "client", not(feature = "client-tls")))]
#[derive(Clone, Debug)]
pub(crate) enum Tls {}

/// A changing set of services of type `S`, and the rule for choosing one. It is its own handle.
pub struct Balancer<S, K = Global>(Arc<BalancerState<S, K>>);

struct BalancerState<S, K> {
    endpoints: Arc<EndpointSet<S>>,
    extractor: K,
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
    /// Use this unless you need another.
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
        self.insert_all([(name.into(), weight, service)]);
    }

    /// Each change copies the list of endpoints, so many are added as one.
    pub(crate) fn insert_all(&self, endpoints: impl IntoIterator<Item = (String, NonZeroU32, S)>) {
        self.0.endpoints.change(endpoints, &[]);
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

impl<S, K> Innermost for Balancer<S, K> {
    type Inner = ToEndpoint;
}

impl<S, K> Clone for Balancer<S, K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The service inside is `ToEndpoint`, under whatever a protocol puts round a service.
impl<S, K> Policy for Balancer<S, K> {
    type Service<I, P> = BalanceService<S, K, I, P>;

    fn apply<I, P: ProtocolKind>(&self, inner: I, protocol: P) -> Self::Service<I, P> {
        BalanceService { balancer: self.clone(), inner, protocol }
    }
}

impl<S, K> Watched for Balancer<S, K> {
    fn snapshot(&self) -> Option<Value> {
        let endpoint = |EndpointStatus { name, state, weight, in_flight, .. }| json!({ "name": name, "state": state.as_str(), "weight": weight, "in_flight": in_flight });
        let endpoints: Vec<_> = self.endpoints().into_iter().map(endpoint).collect();
        Some(json!({ "type": "balancer", "endpoints": endpoints }))
    }
}

/// The plain service that calls a [`Balancer`]'s endpoints. `C` is its classifier.
pub type Balanced<S, K = Global, C = ErrorsFail> = BalanceService<S, K, ToEndpoint, Plain<C>>;
