//! Redis as the shared store of [seawall](https://docs.rs/seawall), which is the crate to depend
//! on, with its `redis` feature, and has the manual. What this crate makes public is for that one,
//! and may change in any release.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod builder;
mod cache;
mod events;
mod filter;
mod keys;
mod limit;
mod link;
mod script;
mod session;

use std::{fmt, sync::Arc};

pub use fred;
use tokio::task::AbortHandle;

pub use self::builder::RedisBuilder;
use self::link::Link;

/// A connection to Redis that mends itself. Clones share it, and it closes with the last of them.
///
/// Give it to the `shared` method of a cache, a rate limiter or a key filter.
#[derive(Clone)]
pub struct Redis {
    link: Arc<Link>,
    _supervisor: Arc<AbortOnDrop>,
}

impl Redis {
    /// Starts from a URL: `redis://`, `redis-sentinel://` or `redis-cluster://`, or the same with
    /// `rediss` for TLS.
    pub fn url(url: &str) -> RedisBuilder {
        RedisBuilder::from_url(url)
    }

    /// Starts from a client of your own, for settings that a URL cannot hold.
    ///
    /// Its servers, credentials, TLS and TCP settings are used to open two more connections. The
    /// client itself is left alone, and need not be connected.
    pub fn client(client: &fred::clients::Client) -> RedisBuilder {
        RedisBuilder::from_client(client)
    }

    /// Whether commands are being sent and other instances' invalidations heard.
    pub fn is_connected(&self) -> bool {
        self.link.is_connected()
    }

    /// How many commands have failed, or were not sent because Redis was down or overloaded.
    pub fn errors(&self) -> u64 {
        self.link.errors()
    }
}

/// Not derived, for the settings hold a password.
impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redis").field("is_connected", &self.is_connected()).finish_non_exhaustive()
    }
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
