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
//!         Signal::Head(status, _) if status == 501 => Outcome::Neutral,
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
//! and clients can tell it from the origin's own.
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
//! By default a failure is an `Err`, a broken body, a 5xx, or gRPC's UNKNOWN, DEADLINE_EXCEEDED,
//! INTERNAL, UNAVAILABLE or DATA_LOSS, in the headers or the trailers. A 429 and RESOURCE_EXHAUSTED
//! are neutral, as is tonic's INTERNAL for a request that it cannot decode. CANCELLED counts as
//! abandoned. Nothing is a failure once the caller's `grpc-timeout` has passed, or if the caller
//! broke off its upload.
//!
//! # Who may be given whose response
//!
//! The cache and the coalescer follow the same rules, and check each waiter as they would check a
//! later request against a stored entry. [`SharingExt`] has the settings.
//!
//! - Only GET and HEAD without a body are shared, keyed on the scheme, the authority, and the path
//!   and query as the client sent them. So are the gRPC methods in `unary_methods`, keyed on the
//!   request message too.
//! - These are never shared: `private`, `no-store`, `Set-Cookie`, `Vary: *`, upgrades, event
//!   streams, bodies over `max_body_size` (1 MiB), and bodies of unknown length that take longer
//!   than `max_body_wait` (1 s). They stream through untouched, and their waiters go on in parallel.
//! - Nor is a 206, 304, 401, 429 or the like, or another 4xx that declares no freshness, apart
//!   from 404 and 410. A failure is given to waiters, and stored only if it is a 5xx that declares
//!   its freshness.
//! - A request with credentials neither fills nor is served an entry, unless the response says
//!   `public` or `s-maxage`. Credentials are `Authorization`, `Cookie`, the usual API-key headers
//!   and any value marked sensitive. `partition_by_header` and `partition_by_extension` give each
//!   user entries of their own.
//! - A response that declares its freshness, by `s-maxage`, `max-age` or `Expires`, or gets it from
//!   `heuristic_freshness`, is matched by its `Vary`.
//! - A response that declares none has promised nothing. It is shared only between requests whose
//!   headers are all equal, apart from harmless ones: the user agent, referrer, trace and request
//!   ids, `X-Forwarded-For`, fetch metadata, conditions, `Range`, `Cache-Control`, `Pragma`,
//!   `Priority`, `grpc-timeout` and hop-by-hop headers. An unknown `X-Tenant` so costs hit rate and
//!   not privacy, and a DEBUG event names it. `default_ttl` stores only 200, 203 and 204.
//!
//! A shared response has `Cache-Status`, and from a cache `Age`. It has none of the first
//! response's extensions, hop-by-hop headers, trace ids or rate-limit headers.

#[doc(no_inline)]
pub use ::http::request::Parts;
pub use seawall_http::{
    Body, Buffered, HttpExt, HttpLayer, HttpRules, Proxy, RequestBody, SharingExt, Signal,
};
