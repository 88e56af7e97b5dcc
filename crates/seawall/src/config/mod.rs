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

mod assemble;
#[cfg(feature = "client")]
mod balancer;
mod caching;
mod guards;
mod keying;
mod live;
mod numbers;
mod recovery;
mod site;
mod table;
mod units;

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, value::MapAccessDeserializer},
};

#[cfg(feature = "client")]
pub use self::balancer::BalancerConfig;
pub use self::{assemble::HttpStack, live::LiveStack};
use self::{assemble::Tables, site::Site};
use crate::{ConfigError, Stack};

/// The settings of one stack. An app with several keeps a map of these.
///
/// An error in reading it names the key. It also refuses unknown keys when it is flattened into a
/// struct of your own.
#[derive(Clone, Default, PartialEq)]
pub struct StackConfig(Box<Tables>);

impl StackConfig {
    /// Checks every setting as [`build`](Self::build) would, without connecting to Redis.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.0.for_http(&Site::offline("", &self.0)?).map(drop)
    }

    /// Makes the stack for HTTP or gRPC, and connects to Redis if there is a `redis` table.
    ///
    /// Its layers are named `name.table` in errors, logs, metrics and Redis. An app's only stack
    /// can have an empty name.
    pub async fn build(&self, name: &str) -> Result<LiveStack, ConfigError> {
        LiveStack::start(name, self, Tables::for_http).await
    }

    /// As [`build`](Self::build), for a plain service that takes `T`. It can have the limits, the
    /// breaker, the timeout and the bulkhead, without keys: the rest needs code.
    pub async fn build_plain<T>(&self, name: &str) -> Result<LiveStack<Stack<T>>, ConfigError> {
        LiveStack::start(name, self, Tables::for_plain).await
    }
}

impl<'de> Deserialize<'de> for StackConfig {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        // Asked for a struct, a flattening source would keep unknown keys to itself.
        source.deserialize_map(TablesVisitor).map(Self)
    }
}

struct TablesVisitor;

impl<'de> de::Visitor<'de> for TablesVisitor {
    type Value = Box<Tables>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table for each layer")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        serde_path_to_error::deserialize(MapAccessDeserializer::new(map)).map_err(|error| {
            let (key, text) = (error.path(), error.inner().to_string());
            let problem = match key.to_string().as_str() {
                // What was given in place of the table may be a URL with a password.
                "redis" => "expected a table with a `url`",
                // Some formats go on to give a part of the key again.
                _ => text.lines().next().unwrap_or_default(),
            };
            de::Error::custom(format_args!("invalid setting `{key}`: {problem}"))
        })
    }
}

/// Not derived, for a Redis URL may hold a password.
impl fmt::Debug for StackConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackConfig").finish_non_exhaustive()
    }
}
