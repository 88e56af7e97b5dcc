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
//!     .cache(HttpCache::builder().public().name("pages").shared(redis.clone()))
//!     .build()?;
//! let names: Cache<u64, String> = Cache::builder().name("names").shared(redis).build()?;
//!
//! // Before the program ends, deliver any invalidations that were kept through an outage.
//! if let Err(error) = names.shutdown().await {
//!     eprintln!("{error}");
//! }
//! # Ok(()) }
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `namespace` | None: it is required |
//! | `command_timeout` | 200 ms |
//! | `max_in_flight` | 2,048 commands |
//!
//! Layers of one kind with the same name and namespace share their state, so each shared layer must
//! be named. No request fails because Redis does, unless a limiter is
//! [told to refuse](crate::limit::WithoutStore). `docs/redis.md` in the repository says what happens
//! in each kind of outage, what is guaranteed, and what is stored.

mod builder;
mod cache;
mod dialer;
mod events;
mod filter;
mod history;
mod keys;
mod limit;
mod link;
mod listeners;
mod node;
mod script;
mod sentinel;
mod session;
mod supervisor;
mod url;

use std::{fmt, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_core::watch::Watched;
use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::oneshot, task::AbortHandle};

use self::{link::Link, supervisor::Supervisor};
pub use fred;

pub use self::builder::RedisBuilder;

/// A connection to Redis that mends itself. Clones share it, and it closes with the last of them.
///
/// Give it to the `shared` method of a cache, a rate limiter or a key filter.
#[derive(Clone)]
pub struct Redis(Arc<RedisState>);

struct RedisState {
    /// A reload of a config can replace it.
    link: ArcSwap<Link>,
    supervisor: Mutex<Option<AbortOnDrop>>,
}

impl Redis {
    /// Starts from a URL: `redis://`, `redis-sentinel://` or `redis-cluster://`, or the same with
    /// `rediss` for TLS.
    pub fn url(url: &str) -> RedisBuilder {
        RedisBuilder::from_url(url)
    }

    /// Starts from a client of your own, for settings that a URL cannot hold.
    ///
    /// Its servers, credentials, TLS and TCP settings are used for new connections. The
    /// client itself is left alone, and need not be connected.
    pub fn client(client: &fred::clients::Client) -> RedisBuilder {
        RedisBuilder::from_client(client)
    }

    /// Whether commands are being sent and other instances' invalidations heard.
    pub fn is_connected(&self) -> bool {
        self.link().is_connected()
    }

    /// How many commands have failed, or were not sent because Redis was down or overloaded.
    pub fn errors(&self) -> u64 {
        self.link().errors()
    }

    fn new(link: Link) -> Self {
        Self(Arc::new(RedisState {
            link: ArcSwap::from_pointee(link),
            supervisor: Mutex::default(),
        }))
    }

    fn link(&self) -> Arc<Link> {
        self.0.link.load_full()
    }

    /// Starts to connect. The result ends with the first attempt.
    fn start(&self, runtime: &Handle) -> oneshot::Receiver<()> {
        let (tried, first_attempt) = oneshot::channel();
        let task = runtime.spawn(Supervisor::new(self.link()).stay_connected(tried));
        *self.0.supervisor.lock() = Some(AbortOnDrop(task.abort_handle()));
        first_attempt
    }
}

#[cfg(feature = "config")]
impl Redis {
    pub(crate) fn is_started(&self) -> bool {
        self.0.supervisor.lock().is_some()
    }

    pub(crate) fn stop(&self) {
        *self.0.supervisor.lock() = None;
        let link = self.link();
        link.set_session(Err(crate::store::StoreError::new("it is no longer in the config")));
        link.context.listeners.disconnected();
    }

    /// Starts with the settings of `other`, unless it is running with them already. Its layers come along.
    pub(crate) fn start_as(&self, other: &Self, runtime: &Handle) -> Option<oneshot::Receiver<()>> {
        let (old, new) = (self.link(), other.link());
        if !old.has_settings_of(&new) {
            self.stop();
            self.0.link.store(new.clone());
            old.context
                .history
                .caches()
                .iter()
                .for_each(|cache| new.context.history.add_cache(cache));
            old.context.listeners.hand_over(&new.context.listeners);
        }
        (!self.is_started()).then(|| self.start(runtime))
    }
}

impl Watched for Redis {
    fn snapshot(&self) -> Option<Value> {
        Some(json!({ "type": "redis", "connected": self.is_connected(), "errors": self.errors() }))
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
