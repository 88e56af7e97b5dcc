//! Lets identical calls that overlap share one inner call.
//!
//! ```
//! use seawall::prelude::*;
//! use tower::{BoxError, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let coalesce = Coalesce::by_key(|id: &u32| *id).build()?;
//! let service = coalesce.layer(service_fn(async |id: u32| {
//!     tokio::task::yield_now().await;
//!     Ok::<_, BoxError>(format!("item {id}"))
//! }));
//!
//! let (first, second) = tokio::try_join!(service.clone().oneshot(7), service.oneshot(7))?;
//! assert_eq!(first, second);
//! assert_eq!(coalesce.handle().stats().coalesced, 1);
//! # Ok(()) }
//! ```
//!
//! For HTTP use `HttpCoalesce::builder().build()?.http()`, which follows the same
//! [sharing rules](crate::http#who-may-be-given-whose-response) as the cache.
//!
//! | Setting | Default |
//! |---|---|
//! | `max_waiters` | 10,000 for each call |
//! | `max_wait` | 30 s |
//! | `max_body_size`, `max_body_wait` | 1 MiB, 1 s |
//! | `unary_methods` | none, so gRPC passes through |
//! | `heuristic_freshness`, `targeted_header` | off |
//!
//! If the leader fails, its waiters get [`Rejection::SharedCallFailed`](crate::Rejection) with the
//! cause. If it is dropped, panics, passes its own deadline or is rate limited, one waiter takes
//! over.

pub use seawall_core::{
    coalesce::{Coalesce, CoalesceBuilder, CoalesceHandle, CoalesceStats},
    share::ByKey,
};
pub use seawall_http::{HttpCoalesce, HttpCoalesceBuilder, HttpCoalesceHandle};
