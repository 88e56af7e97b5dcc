//! Admits calls at no more than a set rate.
//!
//! ```
//! use seawall::{Rejection, prelude::*};
//! use tower::{BoxError, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let limit = RateLimit::per_minute(60).burst(1).by_key(|user: &&str| *user).build()?;
//! let service = limit.layer(service_fn(async |_user: &'static str| Ok::<_, BoxError>(())));
//!
//! service.clone().oneshot("ada").await?;
//! service.clone().oneshot("bo").await?;
//! let refused = service.oneshot("ada").await.unwrap_err();
//! assert!(matches!(refused.downcast_ref(), Some(Rejection::RateLimited { .. })));
//! # Ok(()) }
//! ```
//!
//! A **token bucket** lets a burst through at once, and in any interval `t` admits at most
//! `burst + rate × t`. It refuses at once, unless `queue` or `max_wait` is set. A **leaky bucket**
//! (`.leaky_bucket(queue)`) has no burst: calls leave evenly spaced, and those that find the queue
//! full are refused.
//!
//! A **sliding window** (`.sliding_window()`) never admits more than the count in any one period. A
//! **warm-up** (`.warm_up(period)`) spaces calls like a leaky bucket, but starts slower, as Guava's
//! `SmoothWarmingUp` does. Any shape can give each key [its own rate](RateLimitBuilder::plan_by), or
//! run in [shadow](RateLimitBuilder::shadow) to show what it would refuse.
//!
//! | Setting | Default |
//! |---|---|
//! | `burst` | the count for one period |
//! | `cost_by` | 1 |
//! | `queue` | none; 1,024 for a warm-up, or if only `max_wait` is set |
//! | `max_wait` | 1 s, plus a warm-up's period or the time that a leaky bucket's queue takes to drain |
//! | `cold_factor` | 3 |
//! | `quota_headers` | off |
//! | `max_keys` | 100,000 |
//! | `shared` | no: each instance has its own buckets |
//! | `without_store` | each instance applies the whole limit by itself |
//!
//! Waiters go in order of arrival and hold no tokens, so one that leaves wastes nothing. tokio's
//! timer ticks each millisecond. A waiter that it wakes up to 2 ms late does not delay those
//! behind it, so that rates above 1,000 a second are reached.
//!
//! A [shared](RateLimitBuilder::shared) limiter gives each waiter its turn in the store when it
//! arrives, so there a waiter that leaves does not make room: its turn goes unused.
//!
//! Every refusal has `Retry-After`, rounded up to at least 1. `quota_headers` adds `RateLimit` and
//! `RateLimit-Policy` as in draft-ietf-httpapi-ratelimit-headers-11.

pub use seawall_core::limit::{Plan, RateLimit, RateLimitBuilder, RateLimitHandle, WithoutStore};
