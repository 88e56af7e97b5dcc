//! Spreads calls over several endpoints, and steers round those that fail.
//!
//! ```
//! use seawall::prelude::*;
//! use tower::{BoxError, ServiceExt, service_fn};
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
//! | Endpoints come from | Call |
//! |---|---|
//! | a list | `over`, or `over_urls` |
//! | your own code, at any time | [`insert`](Balancer::insert), [`remove`](Balancer::remove) |
//! | a tower `Discover` stream | [`discover`](Balancer::discover) |
//! | a DNS name, or any lookup on a timer | `follow_dns`, [`follow`](Balancer::follow) |
//!
//! # Failover
//!
//! Each endpoint has a breaker of its own, which [`ejection`](BalancerBuilder::ejection) changes.
//! It does not see a stack's classifier, so [give the balancer the same](crate#errors-that-are-not-failures).
//!
//! | Setting | Default |
//! |---|---|
//! | Ejected after | 5 failures in a row, or half of its last 100 calls |
//! | Probed after | 5 s, doubling up to 30 s |
//! | Back after | one probe that succeeds |
//! | [`check_health`](Balancer::check_health) | off |
//! | Time to connect to a base URL | 2 s |
//!
//! When all are out, calls are spread as usual over those that pass their health checks, or over all
//! if none does. Whether to stop calling is for the stack's breaker to decide. With no endpoints, a
//! call is refused with [`Rejection::NoEndpoint`](crate::Rejection).
//!
//! A 429 ejects nothing. [`least_loaded`](Balancer::least_loaded) steers round it all the same: each
//! recent failure or refusal after the first makes an endpoint's load count a quarter more.
//!
//! Choosing takes time in proportion to the number of endpoints, which suits up to a few hundred.
//!
//! This balances requests. Balancing by IP address or at the link layer, as anycast, ECMP and IPVS
//! do, belongs to the network below it.

pub use seawall_core::balance::{
    Balanced, Balancer, BalancerBuilder, EndpointState, EndpointStatus,
};
pub use seawall_http::HttpBalanced;
#[cfg(feature = "client")]
pub use seawall_http::{Cleartext, InvalidUrl, Upstream, UpstreamBalancerExt, UpstreamBuilderExt};
