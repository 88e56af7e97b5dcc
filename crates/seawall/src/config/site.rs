//! What the layers of one stack have in common: its name and its Redis.

use std::{fmt::Display, sync::Arc};

use seawall_core::config::Check;

use super::{Tables, numbers::Number, table::table, units::Time};
use crate::ConfigError;
#[cfg(feature = "redis")]
use crate::redis::{Redis, RedisBuilder};

table! {
    RedisTable
    live {}
    fixed {
        url: String,
        namespace: String,
        command_timeout: Time,
        max_in_flight: Number<usize>,
    }
}

#[cfg(feature = "redis")]
impl RedisTable {
    fn builder(&self) -> RedisBuilder {
        let mut builder = Redis::url(self.url.as_deref().unwrap_or("redis://127.0.0.1:6379"));
        if let Some(namespace) = &self.namespace {
            builder = builder.namespace(namespace);
        }
        super::table::set!(builder, self => command_timeout, max_in_flight)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Site {
    pub(super) name: String,
    has_redis: bool,
    #[cfg(feature = "redis")]
    pub(super) redis: Option<Redis>,
}

impl Site {
    /// For layers that are built only to be checked, or as models for running ones.
    pub(super) fn offline(name: &str, tables: &Tables) -> Result<Self, ConfigError> {
        #[cfg(feature = "redis")]
        tables.redis.iter().try_for_each(|table| table.builder().check())?;
        let site = Self {
            name: name.into(),
            has_redis: tables.redis.is_some(),
            #[cfg(feature = "redis")]
            redis: None,
        };
        let is_possible = cfg!(feature = "redis") || !site.has_redis;
        site.spot("redis").require("url", is_possible, "needs seawall's `redis` feature")?;
        Ok(site)
    }

    #[cfg(feature = "redis")]
    pub(super) async fn connect(mut self, tables: &Tables) -> Result<Self, ConfigError> {
        if let Some(table) = &tables.redis {
            self.redis = Some(table.builder().connect().await?);
        }
        Ok(self)
    }

    pub(super) fn spot(&self, table: &str) -> Spot<'_> {
        Spot { site: self, name: crate::stack::layer_name(&self.name, table).into() }
    }
}

/// One table's layer in a [`Site`].
pub(super) struct Spot<'a> {
    site: &'a Site,
    pub(super) name: Arc<str>,
}

impl Spot<'_> {
    pub(super) fn fault(&self, key: &'static str, problem: impl Display) -> ConfigError {
        ConfigError::of(&self.name, key, problem)
    }

    pub(super) fn require(
        &self,
        key: &'static str,
        holds: bool,
        problem: &str,
    ) -> Result<(), ConfigError> {
        Check::layer(&self.name)?.that(key, holds, problem)
    }

    /// Whether the layer uses Redis, given its `shared` key.
    pub(super) fn is_shared(&self, shared: Option<bool>) -> Result<bool, ConfigError> {
        let is_shared = shared.unwrap_or(self.site.has_redis);
        self.require("shared", self.site.has_redis || !is_shared, "needs a `redis` table")?;
        Ok(is_shared)
    }

    #[cfg(feature = "redis")]
    pub(super) fn redis(&self) -> Option<Redis> {
        self.site.redis.clone()
    }
}
