//! Answers from memory, and loads each missing value once however many callers want it.
//!
//! ```
//! use std::{io, sync::Arc, time::Duration};
//!
//! use seawall::prelude::*;
//!
//! #[derive(Clone, serde::Serialize)]
//! struct User {
//!     name: String,
//! }
//! # struct Database;
//! # impl Database {
//! #     async fn user(&self, id: u32) -> io::Result<Option<User>> {
//! #         Ok((id < 9).then(|| User { name: "Ada".into() }))
//! #     }
//! #     async fn users(&self, ids: &[u32]) -> io::Result<Vec<(u32, User)>> {
//! #         Ok(ids.iter().filter(|id| **id < 9).map(|id| (*id, User { name: "Bo".into() })).collect())
//! #     }
//! # }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! # let database = Arc::new(Database);
//! let users = Cache::serde_builder().default_ttl(Duration::from_secs(30)).build()?;
//!
//! // A load may outlive this call, so it owns what it uses: clone your pool into it.
//! let pool = database.clone();
//! let user = users.get_or_load(7, async move || pool.user(7).await).await?;
//! assert!(user.is_some());
//!
//! // A scoped loader may borrow. This one is called once, with 8 and 9.
//! let load = async |missing: Vec<u32>| database.users(&missing).await;
//! let page = users.get_many_or_load_scoped([7, 8, 9], load).await?;
//! // `None` is remembered too, for a shorter time.
//! assert!(page[1].is_some() && page[2].is_none());
//!
//! users.invalidate_many([7, 8]).await?;
//! assert!(users.get(7).await.is_none());
//! # Ok(()) }
//! ```
//!
//! The cache is bounded in bytes, so its builder must know how to weigh a key and a value:
//!
//! | Start with | For |
//! |---|---|
//! | [`Cache::builder`] | Numbers, text and collections of them, and types that implement [`Cacheable`] |
//! | [`Cache::serde_builder`] | Any type that implements `Serialize` |
//! | [`Cache::weighed_by`] | Anything, by a closure of yours |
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

mod background;
mod batch;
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
mod weigh;

pub use self::{
    builder::CacheBuilder,
    format::Codec,
    hot::HotKey,
    layer::CacheLayer,
    settings::AfterWait,
    stats::CacheStats,
    typed::{AnyError, Cache, Cached, LoadError},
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
