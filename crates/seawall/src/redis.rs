//! Shares caches, rate limits and key filters across a fleet, through Redis 7 or Valkey.
//!
//! ```no_run
//! use seawall::prelude::*;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall::ConfigError> {
//! let redis = Redis::url("redis://127.0.0.1:6379").namespace("shop").connect().await?;
//!
//! let stack = Stack::builder()
//!     .client_limit(RateLimit::per_second(100).by_client_ip().name("api").shared(redis.clone()))
//!     .cache(HttpCache::builder().name("pages").shared(redis.clone()))
//!     .build()?;
//! let names: Cache<u64, String> = Cache::builder().name("names").shared(redis).build()?;
//! # Ok(()) }
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `namespace` | `seawall` |
//! | `command_timeout` | 200 ms |
//! | `max_in_flight` | 2,048 commands |
//!
//! Layers of one kind with the same name and namespace share their state, so each shared layer must
//! be named. No request fails because Redis does, unless a limiter is
//! [told to refuse](crate::limit::WithoutStore). `docs/redis.md` in the repository says what happens
//! in each kind of outage, what is guaranteed, and what is stored.

pub use seawall_redis::{Redis, RedisBuilder, fred};
