//! Answers from another source when the service cannot.
//!
//! ```
//! use seawall::{fallback::Cause, prelude::*};
//! use tower::{BoxError, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let fallback = Fallback::function(async |id: u32, cause: Cause| format!("item {id} ({cause})")).build()?;
//! let service = fallback.layer(service_fn(async |_id: u32| Err::<String, BoxError>("down".into())));
//!
//! assert_eq!(service.oneshot(7).await?, "item 7 (error)");
//! # Ok(()) }
//! ```
//!
//! The source is a [`value`](Fallback::value), a [`function`](Fallback::function) or a second
//! [`service`](Fallback::service).
//!
//! | Setting | Default |
//! |---|---|
//! | `on` | every [`Cause`] |
//! | `for_writes_too` | off: only GET, HEAD, OPTIONS, TRACE and [listed](crate::http::HttpLayer::read_only_methods) gRPC methods |
//! | `max_replay_size`, after `.http()` | 1 MiB |
//!
//! In a stack, the fallback obeys the caller's deadline and `overall` too. For one that has to wait,
//! set `response` shorter than those, so that time is left.
//!
//! A rate limit's refusal is never a cause. On a plain service every call is taken to be a read,
//! and a function or second service needs a request that is `Clone`.
//!
//! # HTTP and gRPC
//!
//! ```
//! use axum::{extract::Request, http::Response, response::IntoResponse};
//! use seawall::prelude::*;
//!
//! let fixed = Fallback::value(Response::new(String::from("[]"))).build()?.http();
//! let computed = Fallback::function(async |_: Request, _cause| "sorry".into_response()).build()?.http();
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! The answer is an `http::Response`, and a fixed one needs a body that is `Clone`. It is given `Cache-Control: no-store`, a
//! `Seawall-Fallback` header that names the cause, and a [`FallbackUsed`] extension.
//!
//! The fallback decides on the response's head, so a failure in a body or in trailers stands. A
//! fixed value answers gRPC calls only if it is a gRPC response: see [`grpc_reply`]. A function or
//! second service is given the request's body again if that is at most
//! [`max_replay_size`](crate::http::HttpLayer::max_replay_size). If it is larger, the failure stands.

pub use seawall_core::fallback::{
    Cause, Computed, Fallback, FallbackBuilder, FallbackHandle, Value,
};
pub use seawall_http::{FallbackUsed, grpc_reply};
