//! A stack from a config file, and changes to it while it runs.
//!
//! [`StackConfig`] is read by any serde format. A table that is absent turns its layer off, and an
//! empty one turns it on with defaults. `docs/config.md` lists every key.
//!
//! ```
//! use axum::{Router, routing::get};
//! use seawall::config::StackConfig;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config: StackConfig = toml::from_str("client_limit.rate = '100/s'\n[breaker]")?;
//! let stack = config.build("api").await?;
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(stack.http());
//!
//! // Later, during an incident:
//! stack.apply(&toml::from_str("client_limit.rate = '10/s'\n[breaker]")?)?;
//! # Ok(()) }
//! ```

#[cfg(feature = "client")]
mod balancer;
mod custom;
mod format;
mod limits;
mod live;
mod policies;
mod reload;
mod reloadable;
mod routes;
mod stores;
mod table;
mod tree;

use std::{fmt, hash::Hash};

use seawall_core::{ConfigError, admission::Admission, settings::Configurable, watch::Watched};
use serde::{Deserialize, Deserializer, de};

#[cfg(feature = "client")]
pub use self::balancer::BalancerConfig;
pub use self::live::LiveStack;
use self::{custom::CustomKinds, tree::Map};
#[doc(no_inline)]
pub use crate::stack::HttpStack;
use crate::{
    http::{Audience, Parts, settings::NamedKeys},
    stack::{Stack, Stage},
};

/// The settings of one stack. An app with several keeps a map of these.
///
/// An error in reading it names the key. It also refuses unknown keys when it is flattened into a
/// struct of your own.
#[derive(Clone, Default)]
pub struct StackConfig {
    tables: Map,
    default_audience: Option<Audience>,
    keys: NamedKeys,
    kinds: CustomKinds,
}

impl StackConfig {
    /// Sets the audience of a `cache` or `coalesce` table that names neither one nor a partition.
    /// A proxy, which knows nothing of a caller but its headers, gives [`Audience::Headers`].
    #[must_use]
    pub fn default_audience(self, audience: Audience) -> Self {
        Self { default_audience: Some(audience), ..self }
    }

    /// Names a key that only code can read, such as a tenant from an extension, so that a table can
    /// say `key = "tenant"`. Requests for which the closure gives `None` share one key.
    ///
    /// A stack remembers it, so a config that is applied later need not name it again.
    #[must_use]
    pub fn with_key<K: Hash>(
        mut self,
        name: &str,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.keys.insert(name, key);
        self
    }

    /// Lets the table `custom.NAME` make a policy of your own, at the top level or on a route.
    /// `build` is given the layer's whole name, and checks the settings.
    ///
    /// A stack remembers it, as it does a key.
    #[must_use]
    pub fn with_policy<A>(
        mut self,
        name: &str,
        stage: Stage,
        build: impl Fn(&str, A::Settings) -> Result<A, ConfigError> + Send + Sync + 'static,
    ) -> Self
    where
        A: Admission<Parts> + Configurable + Watched + Send + Sync + 'static,
    {
        self.kinds.insert(name, stage, build);
        self
    }

    /// Checks every setting as [`build`](Self::build) would, without connecting to Redis.
    pub fn check(&self) -> Result<(), ConfigError> {
        live::check(self)
    }

    /// Makes the stack for HTTP or gRPC, and connects to Redis if there is a `redis` table.
    ///
    /// Its layers are named `name.table` in errors, logs, metrics and Redis. An app's only stack
    /// can have an empty name.
    pub async fn build(&self, name: &str) -> Result<LiveStack, ConfigError> {
        LiveStack::start(name, self).await
    }

    /// As [`build`](Self::build), for a plain service that takes `T`. It can have the limits, the
    /// breaker, the timeout and the bulkhead, without keys: the rest needs code.
    pub async fn build_plain<T>(&self, name: &str) -> Result<LiveStack<Stack<T>>, ConfigError> {
        LiveStack::start(name, self).await
    }
}

impl<'de> Deserialize<'de> for StackConfig {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let tables = format::tidy(tree::read(source)?).map_err(de::Error::custom)?;
        Ok(Self { tables, ..Self::default() })
    }
}

/// Keys and policies from code are not compared.
impl PartialEq for StackConfig {
    fn eq(&self, other: &Self) -> bool {
        (&self.tables, self.default_audience) == (&other.tables, other.default_audience)
    }
}

/// Not derived, for a Redis URL may hold a password.
impl fmt::Debug for StackConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackConfig").finish_non_exhaustive()
    }
}
