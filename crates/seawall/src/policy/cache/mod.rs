//! Answers from memory, and loads each missing value once however many callers want it.
//!
//! ```
//! use std::{collections::HashMap, io, sync::Arc, time::Duration};
//!
//! use seawall::{cache::Cacheable, prelude::*};
//!
//! #[derive(Clone)]
//! struct User {
//!     name: String,
//! }
//!
//! // The cache is bounded in bytes, so a value says how many it owns.
//! impl Cacheable for User {
//!     fn heap_size(&self) -> usize {
//!         self.name.heap_size()
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let database = Arc::new(HashMap::from([(7, User { name: "Ada".into() })]));
//! let users = Cache::builder().default_ttl(Duration::from_secs(30)).build()?;
//!
//! for _ in 0..2 {
//!     // A load may outlive this call, so it owns what it uses: clone your pool into it.
//!     let database = database.clone();
//!     // `None` would be remembered too, for a shorter time.
//!     let load = async move || io::Result::Ok(database.get(&7).cloned());
//!     assert!(users.get_or_load(7, load).await?.is_some());
//! }
//! assert_eq!(users.stats().hit_rate(), 0.5);
//!
//! users.invalidate(7).await?;
//! # Ok(()) }
//! ```
//!
//! [`Cache::by_key`] makes a layer of a typed cache. For HTTP use
//! [`HttpCache`], and tell it [who its responses are for](crate::http#who-may-be-given-whose-response).
//!
//! | Setting | Default |
//! |---|---|
//! | `max_size` | 64 MiB |
//! | `default_ttl` | 60 s for typed values; none for HTTP |
//! | `jitter` | up to 10% off each TTL |
//! | `negative_ttl` | the shorter of 5 s and `default_ttl`; none without one |
//! | `negative_share` | 10% of `max_size` |
//! | `stale_while_revalidate`, `stale_if_error` | none, unless an HTTP response gives them |
//! | `soft_timeout`, `refresh_ahead` | off |
//! | `refresh_timeout` | 10 s |
//! | `max_refreshes` | 64 |
//! | `max_waiters` | 10,000 for each load |
//! | `max_wait` | 30 s |
//!
//! For HTTP and gRPC:
//!
//! | Setting | Default |
//! |---|---|
//! | `audience` | none, so only responses that say `public` or `s-maxage` are shared |
//! | `vary_on`, `ignore_query`, `ignore_cookies` | none |
//! | `max_body_size` | 1 MiB |
//! | `max_body_wait` | 5 s, or 20 s if the response declares a lifetime |
//! | `unary_methods` | none, so gRPC passes through |
//! | `heuristic_freshness`, `targeted_header` | off |
//! | `obey_request_cache_control` | off |
//!
//! With a shared tier:
//!
//! | Setting | Default |
//! |---|---|
//! | `lease` | 3 s, renewed each second |
//! | `lease_wait` | 10 s |
//! | `after_lease_wait` | serve stale, or else load |
//! | `outage_ttl` | 10 s, of which each value gets half to all |
//! | `max_backlog` | 10,000 invalidations |

mod builder;
mod engine;
mod entry;
mod expiry;
mod fetch;
mod format;
mod generations;
mod hot;
mod layer;
mod lease;
mod load;
mod local;
mod reloads;
#[cfg(feature = "serde")]
mod serde;
mod settings;
mod stats;
#[cfg(test)]
mod tests;
mod tier;
mod typed;
mod value;
mod watch;

pub use self::{
    builder::CacheBuilder,
    format::Codec,
    hot::HotKey,
    layer::CacheLayer,
    settings::AfterWait,
    stats::CacheStats,
    typed::{Cache, Cached},
    value::Cacheable,
};
pub(crate) use self::{
    format::{Reader, Writer},
    layer::{CacheRules, Named},
    settings::Settings,
};
pub use crate::{
    http::cache::{CacheTags, HttpCache, HttpCacheBuilder, HttpCacheExt},
    policy::share::ByKey,
};
