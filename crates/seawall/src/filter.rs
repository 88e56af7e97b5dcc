//! Refuses keys that are known not to exist, so that requests for them reach no cache or origin.
//!
//! ```
//! use axum::{Router, routing::get};
//! use seawall::{http::Parts, prelude::*};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let items = KeyFilter::with_capacity(1_000_000).build()?;
//!
//! let mut rebuild = items.rebuild().await?;
//! rebuild.extend(1..=1000); // every id in the database
//! rebuild.finish().await?;
//! items.insert(1001).await?; // each new id, before its row is committed
//!
//! assert!(items.may_exist(1001).await);
//! assert!(!items.may_exist(5000).await);
//!
//! let id = |head: &Parts| head.uri.path().strip_prefix("/items/")?.parse::<u64>().ok();
//! let app: Router = Router::new().route("/items/{id}", get(async || "item")).layer(items.by_optional_key(id).http());
//! # Ok(()) }
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `error_rate` | 1% of absent keys are admitted, at 1.2 bytes a key for each of three bitmaps |
//! | `shared` | no: each instance has its own filter, and must be given every insert |
//!
//! A filter never refuses a key that it was given. Whenever it cannot be sure of that, it admits
//! everything: before its first rebuild, while its store cannot be reached, and from an eviction, a
//! restart or a failover of that store until the next rebuild. Rebuild when
//! [`is_loaded`](KeyFilter::is_loaded) is false, and now and then to forget deleted keys.
//!
//! The layer refuses with [`Rejection::KnownAbsent`](crate::Rejection), which over HTTP is a 404. A
//! gRPC method's key is in its message, so call [`may_exist`](KeyFilter::may_exist) in the handler.

pub use seawall_core::filter::{KeyFilter, KeyFilterBuilder, KeyFilterLayer, Rebuild};
