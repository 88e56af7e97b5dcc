//! Sends a slow call a second time, and takes whichever succeeds first.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, routing::get};
//! use seawall::prelude::*;
//!
//! let fixed = Hedge::after(Duration::from_millis(50)).build()?;
//! let learnt = Hedge::after_percentile(95.0).build()?;
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(learnt.http());
//! assert_eq!(learnt.handle().extra_calls(), 0);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `budget` | one hedge for every ten calls |
//! | `reserve` | 50 hedges |
//! | `max_replay_size`, after `.http()` | 1 MiB |
//!
//! It repeats GET, HEAD, OPTIONS and TRACE, the gRPC methods that are listed, and what
//! [`safe_if`](HedgeBuilder::safe_if) allows. Unlike [`retry`](crate::retry) it leaves PUT and DELETE
//! alone: the second of two DELETEs may answer first with a 404, and a PUT that lost may land after
//! the caller's next write.
//!
//! A call is repeated once at most, and over a balancer to
//! another endpoint. The loser is dropped. If one call fails the other is awaited, and if both do,
//! the first call's failure stands. A call that fails before its hedge is due is not repeated.
//!
//! A percentile is of roughly the last two thousand successes, to within 9%. Nothing is hedged until
//! there have been 50.

pub use seawall_core::hedge::{Hedge, HedgeBuilder};
pub use seawall_core::retry::{BudgetHandle, ByMethod, SafeIf};
