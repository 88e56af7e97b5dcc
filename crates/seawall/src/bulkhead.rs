//! Lets only so many calls be in flight at once.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, routing::get};
//! use seawall::prelude::*;
//!
//! // 64 calls in all, of which no tenant has more than 16.
//! let bulkhead = Bulkhead::max_concurrent(16)
//!     .by_header("x-tenant")
//!     .max_total(64)
//!     .max_wait(Duration::from_millis(200))
//!     .build()?;
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(bulkhead.http());
//! assert_eq!(bulkhead.handle().key("acme").in_flight(), 0);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! It refuses at once, unless `queue` or `max_wait` is set. Waiters go in order of arrival, but
//! those of high priority wait only behind each other.
//!
//! | Setting | Default |
//! |---|---|
//! | `queue` | none; `max_concurrent` if only `max_wait` is set |
//! | `max_wait` | 1 s |
//! | `adapt_within` | off; for [`Bulkhead::adaptive`], 1 to 1,000, starting at 20 |
//! | `max_total` | none |
//! | `release` | when the response's body ends |
//! | `reader_idle` | 30 s |
//! | `max_keys` | 10,000 |
//!
//! [`Bulkhead::adaptive`] finds the limit by itself. It grows while it is being reached and latency
//! is flat, and settles where the time to a response's head is half as much again as without a queue.
//! Under lasting overload it halves for a moment now and then, to measure that again, as it does
//! when a lower limit brings no lower latency. It suits calls
//! of one kind: key it, or use one for each route, where quick and slow calls mix.
//! [`priority_by`](BulkheadBuilder::priority_by) sheds the calls that matter least first.
//!
//! A stream that waits for the service keeps its permit however long it is quiet. One whose caller
//! has stopped reading loses it after `reader_idle`.

pub use seawall_core::bulkhead::{
    Bulkhead, BulkheadBuilder, BulkheadHandle, Permit, Priority, Release,
};
