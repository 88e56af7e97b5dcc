//! Makes a failed call again, where that is safe and will not swamp the service.
//!
//! ```
//! use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
//!
//! use seawall::prelude::*;
//! use tower::{BoxError, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let calls = AtomicU32::new(0);
//! let flaky = service_fn(async |_query: &str| match calls.fetch_add(1, Relaxed) {
//!     0 => Err(BoxError::from("connection reset")),
//!     _ => Ok("rows"),
//! });
//!
//! let retry = Retry::builder().safe_if(|query: &&str| query.starts_with("SELECT")).build()?;
//! assert_eq!(retry.layer(flaky).oneshot("SELECT 1").await?, "rows");
//! # Ok(()) }
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `attempts` | 3, the first included |
//! | `backoff` | 50 ms, doubled each time, less up to half at random |
//! | `max_backoff` | 5 s |
//! | `budget` | one retry for every ten calls |
//! | `reserve` | 50 retries |
//! | `max_replay_size`, after `.http()` | 1 MiB |
//!
//! # What is repeated
//!
//! | Service | Safe to repeat |
//! |---|---|
//! | HTTP | GET, HEAD, OPTIONS, TRACE, PUT and DELETE |
//! | gRPC | methods listed as [read-only](crate::http::HttpLayer::read_only_methods) or [idempotent](crate::http::HttpLayer::idempotent_methods) |
//! | Any | what [`safe_if`](RetryBuilder::safe_if) allows |
//!
//! Such a call is retried after a failure, or after a 429 or RESOURCE_EXHAUSTED that says when to
//! come back. `Retry-After` and `grpc-retry-pushback-ms` are added to the pause. The last result
//! stands if the pause would pass the deadline, if the service asks for more than `max_backoff`, or
//! if it is a [`Rejection`](crate::Rejection) such as an open circuit or a rate limit. Only three
//! rejections are failures, and so are retried: `TimedOut`, `Unreachable` and `NoEndpoint`.
//!
//! A balancer's endpoint speaks only for itself. While there is an available one that the call has
//! not tried, the retry goes there after the backoff alone, however long a pause was asked for.
//!
//! A request body is sent again if it is at most
//! [`max_replay_size`](crate::http::HttpLayer::max_replay_size) and the failed attempt has let go of
//! it. Otherwise it is sent once, whole. Over a [balancer](crate::balance), a retry goes to another
//! endpoint, unless a `Buffer` or another task lies between the two.

pub use seawall_core::retry::{BudgetHandle, ByMethod, Retry, RetryBuilder, SafeIf};
