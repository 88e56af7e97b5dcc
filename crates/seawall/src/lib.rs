//! Tower layers that keep a service, and what it depends on, alive under load and failure.
//!
//! | Problem | Layer |
//! |---|---|
//! | Overload, with no number to tune | [`Stack::server`] and [`Stack::client`] |
//! | A dependency is failing, and calling it makes things worse | [`breaker`] |
//! | Callers ask too often, or the origin takes only so many calls a second | [`limit`] |
//! | Too many calls at once, or one tenant taking all the capacity | [`bulkhead`] |
//! | The origin says that it has too many calls | [`throttle`] |
//! | Calls hang | [`timeout`] |
//! | A worse answer is better than none | [`fallback`] |
//! | Many callers ask the same thing at once | [`coalesce`] |
//! | Callers ask the same thing again and again | [`cache`] |
//! | Callers ask for things that do not exist | [`filter`] |
//! | Calls fail now and then | [`retry`] |
//! | A few calls are far slower than the rest | [`hedge`] |
//! | There are several replicas to call | [`balance`] |
//! | A handler blocks, or works the CPU hard | [`pool`] |
//! | Several of these, and different ones for some routes | [`stack`] |
//! | Something else | A policy of your own: [`admission`] |
//!
//! Every layer is made in the same way. A constructor gives a builder, `build()` checks the
//! settings and makes the state, and `handle()` reads and controls that state. A cache, a key filter
//! and a balancer are their own handles. Clones of a layer share its state, as do all the services
//! that it wraps. To keep such a service in a field, name its type with [`Layered`].
//!
//! A layer keeps the error type of the service inside it:
//!
//! - On axum, tonic and hyper, call `.http()` on the layer. A [`Rejection`] is then a response.
//!   See [`http`].
//! - On any other service, a rejection is an error, so the error type must be [`Rejectable`].
//! - With no service at all, [`run`](Stack::run) guards an async closure.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall::{Rejection, prelude::*};
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let stack = Stack::builder().breaker(Breaker::builder()).timeout(Duration::from_secs(1)).build()?;
//! let hung = service_fn(async |_id: u32| std::future::pending::<Result<String, BoxError>>().await);
//!
//! let error = stack.layer(hung).oneshot(7).await.unwrap_err();
//! assert_eq!(error.downcast_ref(), Some(&Rejection::TimedOut));
//! # Ok(()) }
//! ```
//!
//! # Errors that are not failures
//!
//! On a plain service every `Err` counts against it, for a breaker, a retry and a balancer. Return
//! a missing row as `Ok(None)`, which a cache remembers too. Or say which errors are answers, with
//! [`classify`](ClassifyExt::classify) on the stack, and on a balancer under it:
//!
//! ```
//! use std::io::{self, ErrorKind};
//!
//! use seawall::{Error, Outcome, breaker::State, prelude::*};
//! use tower::service_fn;
//!
//! fn judge(result: &Result<String, Error<io::Error>>) -> Outcome {
//!     match result {
//!         Err(Error::Inner(error)) if error.kind() != ErrorKind::NotFound => Outcome::Failure,
//!         _ => Outcome::Success,
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall::ConfigError> {
//! let replica = service_fn(async |_id: u32| Err(Error::Inner(ErrorKind::NotFound.into())));
//! let replicas = Balancer::round_robin().over([("only", replica)])?;
//! let stack = Stack::builder().breaker(Breaker::builder().consecutive_failures(1)).build()?;
//! let users = stack.classify(judge).layer(replicas.classify(judge).service());
//!
//! assert!(users.oneshot(7).await.is_err());
//! assert_eq!(stack.breaker().unwrap().state(), State::Closed);
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum` | axum's request body, peer address, route and original URI |
//! | `tonic` | tonic's request body and peer address |
//! | `client` | A [balancer](balance) over base URLs and DNS names, through hyper |
//! | `client-tls` | `https://` for that balancer, through rustls |
//! | `reqwest` | A stack as middleware for reqwest, or as a tower layer round its client |
//! | `serde` | Typed values in a shared [`store`] |
//! | `redis` | Redis as that store, for caches, rate limiters and key filters |
//! | `redis-tls` | `rediss://` URLs, through rustls |
//! | `config` | A stack from any serde source, and changes to it while it runs |
//! | `metrics` | Counts and times, through the `metrics` facade. |
//! | `chaos` | A layer that injects latency and failures, for tests |
//! | `admin` | A service with a JSON snapshot of the layers, and commands for operators |

#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[cfg(feature = "admin")]
pub mod admin;
pub mod balance;
#[cfg(feature = "config")]
pub mod config;
pub mod http;
#[cfg(all(test, shuttle))]
mod interleavings;
pub mod key;
mod policy;
#[cfg(feature = "redis")]
pub mod redis;
pub mod stack;
pub mod store;
mod util;

pub use seawall_core::{
    CallContext, ConfigError, Error, Outcome, Rejectable, Rejection, SharedFailure, admission,
    context::{AttemptEnd, Blame},
    policy::{Classified, ClassifyExt},
    settings,
};

pub use self::policy::{
    breaker, bulkhead, cache, coalesce, fallback, filter, hedge, limit, pool, retry, throttle,
    timeout,
};
#[doc(no_inline)]
pub use self::{
    balance::Balancer,
    breaker::Breaker,
    bulkhead::Bulkhead,
    cache::{Cache, HttpCache},
    coalesce::{Coalesce, HttpCoalesce},
    fallback::Fallback,
    filter::KeyFilter,
    hedge::Hedge,
    limit::RateLimit,
    pool::IsolatedPool,
    retry::Retry,
    stack::{Routes, Stack},
    throttle::Throttle,
    timeout::{Deadline, Timeout},
};

#[cfg(feature = "chaos")]
#[doc(no_inline)]
pub use self::chaos::Chaos;
#[cfg(feature = "chaos")]
pub use self::policy::chaos;
#[cfg(feature = "redis")]
#[doc(no_inline)]
pub use self::redis::Redis;

/// The service that layer `L` makes of service `S`.
///
/// ```
/// use seawall::{Layered, Stack, http::HttpLayer, prelude::*};
///
/// struct Client {
///     items: Layered<HttpLayer<Stack>, axum::Router>,
/// }
///
/// let stack = Stack::builder().breaker(Breaker::builder()).build()?;
/// let client = Client { items: stack.http().layer(axum::Router::new()) };
/// # Ok::<(), seawall::ConfigError>(())
/// ```
pub type Layered<L, S> = <L as tower_layer::Layer<S>>::Service;

/// The layers, and the traits that give them `.http()`, `.layer()` and their keys.
pub mod prelude {
    pub use tower_layer::Layer as _;

    #[cfg(feature = "chaos")]
    #[doc(no_inline)]
    pub use crate::Chaos;
    #[cfg(feature = "redis")]
    #[doc(no_inline)]
    pub use crate::Redis;
    #[cfg(feature = "client")]
    pub use crate::balance::{UpstreamBalancerExt as _, UpstreamBuilderExt as _};
    #[cfg(feature = "tonic")]
    pub use crate::http::StatusExt as _;
    #[cfg(feature = "reqwest")]
    pub use crate::stack::ReqwestExt as _;
    #[doc(no_inline)]
    pub use crate::{
        Balancer, Breaker, Bulkhead, Cache, ClassifyExt as _, Coalesce, Fallback, Hedge, HttpCache,
        HttpCoalesce, IsolatedPool, KeyFilter, RateLimit, Retry, Routes, Stack, Throttle, Timeout,
        cache::HttpCacheExt as _,
        http::{Audience, HttpExt as _, SharingExt as _},
        key::{HttpKeyExt as _, KeyedExt as _},
    };
}
