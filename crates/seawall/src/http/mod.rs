//! Layers on axum, tonic and hyper, as servers and as clients.
//!
//! [`.http()`](HttpExt::http) makes a layer refuse with a response, judge by status, and hold its
//! permit until the body ends. A gRPC call is told from others by its content type.
//!
//! ```
//! use axum::{Router, routing::get};
//! use seawall::{Outcome, http::Signal, prelude::*};
//!
//! let breaker = Breaker::builder().build()?;
//! let layer = breaker
//!     .http()
//!     .classify(|signal| match signal {
//!         Signal::Head(status, _) if status == 507 => Outcome::Neutral,
//!         other => other.outcome(),
//!     })
//!     .render(|why, response| *response.body_mut() = format!("sorry: {why}").into());
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(layer);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! # Rejections
//!
//! The response has the [`Rejection`](crate::Rejection) in its extensions, so that outer layers
//! and clients can tell it from the origin's own, and a [`RejectedBy`] that names the layer and the
//! route. A tonic client reads it from the `Status`, with `StatusExt`.
//!
//! | Rejection | HTTP | gRPC | For a breaker outside |
//! |---|---|---|---|
//! | `RateLimited` | 429, `Retry-After` | RESOURCE_EXHAUSTED, `grpc-retry-pushback-ms` | neutral |
//! | `Overloaded` | 503 | RESOURCE_EXHAUSTED | neutral |
//! | `CircuitOpen` | 503, `Retry-After` | UNAVAILABLE, `grpc-retry-pushback-ms` | neutral |
//! | `TimedOut` | 504 | DEADLINE_EXCEEDED | failure |
//! | `DeadlineExceeded` | 504 | DEADLINE_EXCEEDED | abandoned |
//! | `UploadStalled` | 408 | CANCELLED | neutral |
//! | `UploadBroken` | 400 | CANCELLED | neutral |
//! | `KnownAbsent` | 404 | NOT_FOUND | neutral |
//! | `Denied` | 403 | PERMISSION_DENIED | neutral |
//! | `NoEndpoint` | 503 | UNAVAILABLE | failure |
//! | `Unreachable` | 502 | UNAVAILABLE | failure |
//! | `Unsendable` | 502 | UNAVAILABLE | neutral |
//! | `OutsideBasePath` | 400 | INVALID_ARGUMENT | neutral |
//! | `SharedCallFailed` | 502 | UNAVAILABLE | neutral |
//!
//! A body that is cut short ends with an error, or for gRPC with that status in its trailers.
//!
//! # Failures
//!
//! By default a failure is an `Err`, a broken body, a 5xx other than 501 and 505, or gRPC's UNKNOWN, DEADLINE_EXCEEDED,
//! INTERNAL, UNAVAILABLE or DATA_LOSS, in the headers or the trailers. A 429 and RESOURCE_EXHAUSTED
//! are neutral, as is the INTERNAL that common gRPC servers give for a request that they cannot decode. CANCELLED counts as
//! abandoned. Nothing is a failure once the caller's `grpc-timeout` has passed, or if the caller
//! broke off its upload.
//!
//! # Who may be given whose response
//!
//! The cache and the coalescer follow the same rules, and check each waiter as they would check a
//! later request against a stored entry. [`SharingExt`] has the settings.
//!
//! Each needs to be told its [`Audience`]: everyone, each user apart, or whoever the request's
//! headers describe. Without one, only responses that say `public` or `s-maxage` are shared.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Extension, Router, routing::get};
//! use seawall::prelude::*;
//!
//! /// Your login layer, further out, adds this to each request.
//! #[derive(Clone)]
//! struct User {
//!     id: u64,
//! }
//!
//! let cache = || HttpCache::builder().default_ttl(Duration::from_secs(30));
//! let for_everyone = cache().public().ignore_query(["utm_*"]).build()?;
//! let for_each_user = cache().partition_by_extension(|user: &User| user.id).build()?;
//!
//! let me = get(async |Extension(user): Extension<User>| user.id.to_string());
//! let app: Router = Router::new()
//!     .route("/items", get(async || "items").layer(for_everyone.http()))
//!     .route("/me", me.layer(for_each_user.http()))
//!     .route("/health", get(async || "ok"));
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! - Only GET and HEAD without a body are shared, keyed on the URL that the caller asked for. So
//!   are the gRPC methods in `unary_methods`, keyed on the request message too.
//! - These are never shared: `private`, `no-store`, `Set-Cookie`, `Vary: *`, upgrades, event
//!   streams, bodies over `max_body_size` (1 MiB), and bodies that take too long. They stream
//!   through untouched, and their waiters go on in parallel.
//! - Nor is a 206, 304, 401, 429 or the like, or another 4xx that declares no freshness, apart
//!   from 404 and 410. A failure is given to waiters, and stored only if it is a 5xx that declares
//!   its freshness.
//! - A cache shares only a response that has a lifetime, its own or `default_ttl`, which is for 200,
//!   203 and 204. A coalescer also gives its waiters one that has none.
//! - Under [`Audience::Headers`], a request with credentials neither fills nor is served an entry,
//!   unless the response says `public` or `s-maxage`. Credentials are `Authorization`, `Cookie`,
//!   the usual API-key headers and any value marked sensitive.
//! - A response is matched by its `Vary` if the audience is public, or if it declares its freshness
//!   by `s-maxage`, `max-age` or `Expires`, or gets it from `heuristic_freshness`.
//! - Any other has promised nothing. It is shared only between requests whose headers ask for the
//!   same, leaving out those that browsers, CDNs, load balancers and tracers add. An unknown
//!   `X-Tenant` so costs hit rate and not privacy, and a DEBUG event names it.
//!
//! A response that is not shared has the reason, a [`NotShared`], in its extensions.
//!
//! A shared response has `Cache-Status`, and from a cache `Age`. It has none of the first
//! response's extensions, hop-by-hop headers, trace ids or rate-limit headers.

pub(crate) mod address;
mod body;
pub(crate) mod cache;
pub(crate) mod call;
mod cardinality;
#[cfg(feature = "tonic")]
mod channel;
mod cors;
mod delivery;
mod failover;
pub(crate) mod grpc;
mod hints;
mod host;
pub(crate) mod key;
pub(crate) mod layer;
mod names;
mod protocol;
mod proxy;
mod pushback;
mod rejection;
mod render;
mod request;
#[cfg(feature = "reqwest")]
pub(crate) mod reqwest;
pub(crate) mod route;
#[cfg(feature = "config")]
pub(crate) mod settings;
mod signal;
#[cfg(feature = "tonic")]
mod status;
mod subject;
#[cfg(test)]
mod testing;
#[cfg(any(feature = "client", feature = "reqwest", feature = "tonic"))]
mod transport;
mod tunnel;
mod upgrade;
#[cfg(feature = "client")]
pub(crate) mod upstream;

#[doc(no_inline)]
pub use http::request::Parts;

#[cfg(feature = "reqwest")]
pub use self::reqwest::{ReqwestLayer, ReqwestService};
pub(crate) use self::{
    address::ClientAddress,
    call::{FallbackUsed, HttpCall},
    layer::Lift,
    protocol::{Http, HttpSettings},
};
pub use self::{
    body::{Body, Buffered},
    cache::{Audience, HttpRules, NotShared, SharingExt},
    layer::{HttpExt, HttpLayer},
    proxy::Proxy,
    rejection::{RejectedBy, problem_json, response_for},
    request::RequestBody,
    signal::Signal,
    upgrade::UpgradePermit,
};
#[cfg(feature = "tonic")]
pub use self::{channel::GuardedChannel, status::StatusExt};
