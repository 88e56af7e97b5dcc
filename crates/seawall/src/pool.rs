//! Runs a service on threads of its own, so that blocking or heavy work cannot stall the rest.
//!
//! ```
//! use axum::{Router, routing::get};
//! use seawall::prelude::*;
//!
//! let pool = IsolatedPool::threads(2).name("reports").build()?;
//! let report = get(async || std::fs::read_to_string("report.txt").unwrap_or_default());
//!
//! let app: Router = Router::new()
//!     .route("/report", report.layer(pool.http()))
//!     .route("/health", get(async || "ok"));
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `queue` | 64 calls |
//! | `max_wait` | 1 s |
//!
//! Put it on the routes that block, inside any stack. Each thread runs one call at a time, with the
//! caller's runtime for timers and I/O, and its [`Deadline`](crate::Deadline). A call whose caller
//! leaves is dropped at its next await: blocking code cannot be stopped, and keeps its thread until
//! it returns. A panic reaches the caller, and the thread lives on.
//!
//! A response's body is read outside the pool, as are tasks that the service spawns. The threads end
//! when the layer and its services are dropped.

pub use seawall_core::pool::{IsolatedPool, IsolatedPoolBuilder};
