//! The `redis` table, and the connections that a stack's policies share.

use std::time::Duration;

use seawall_core::{ConfigError, check::Check, settings::unit};
use serde::{Deserialize, Serialize};

use super::{reload::Table, table, tree::Map};
#[cfg(feature = "redis")]
use crate::redis::Redis;

/// Without the feature, there is never one.
#[cfg(not(feature = "redis"))]
#[derive(Clone)]
pub(super) enum Redis {}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RedisSettings {
    #[serde(with = "unit")]
    url: Option<String>,
    #[serde(with = "unit")]
    limits_url: Option<String>,
    #[serde(with = "unit")]
    namespace: String,
    #[serde(with = "unit")]
    command_timeout: Option<Duration>,
    #[serde(with = "unit")]
    max_in_flight: Option<usize>,
}

/// The key by which a limiter or a cache says whether it uses Redis.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SharedSettings {
    #[serde(with = "unit")]
    shared: Option<bool>,
}

#[derive(Clone, Copy)]
pub(super) enum StoreUse {
    Cache,
    Limits,
}

/// The connections that one config asks for.
#[derive(Clone, Default)]
pub(super) struct Stores {
    pub(super) main: Option<Redis>,
    /// The limiters' own.
    pub(super) limits: Option<Redis>,
}

impl Stores {
    /// Checks the table, and makes connections that have not been started.
    pub(super) fn new(config: &Map) -> Result<Self, ConfigError> {
        let Some(keys) = config.get("redis").and_then(|keys| keys.as_object()) else {
            return Ok(Self::default());
        };
        let settings: RedisSettings = table::read("redis", keys)?;
        let main =
            settings.connection(settings.url.as_deref().unwrap_or("redis://127.0.0.1:6379"))?;
        let limits = settings
            .limits_url
            .as_ref()
            .map(|url| settings.connection(url).map_err(|bad| bad.for_setting("limits_url")));
        Ok(Self { main: Some(main), limits: limits.transpose()? })
    }

    /// The connection that a table's policy is to use, if any. The choice is noted in its `context`.
    pub(super) fn for_table(
        &self,
        table: &Table,
        purpose: StoreUse,
        context: &mut Map,
    ) -> Result<Option<Redis>, ConfigError> {
        let is_shared = table.read::<SharedSettings>()?.shared.unwrap_or(self.main.is_some());
        Check::layer(&table.name)?.that(
            "shared",
            self.main.is_some() || !is_shared,
            "needs a `redis` table",
        )?;
        let (key, redis) = match (purpose, &self.limits) {
            (StoreUse::Limits, Some(_)) => ("limits_url", &self.limits),
            _ => ("url", &self.main),
        };
        context.insert(
            "shared".into(),
            if is_shared { format!("redis.{key}").into() } else { false.into() },
        );
        Ok(redis.clone().filter(|_| is_shared))
    }
}

impl RedisSettings {
    #[cfg(feature = "redis")]
    fn connection(&self, url: &str) -> Result<Redis, ConfigError> {
        let mut builder = Redis::url(url).namespace(&self.namespace);
        builder = self
            .command_timeout
            .into_iter()
            .fold(builder, |builder, time| builder.command_timeout(time));
        self.max_in_flight
            .into_iter()
            .fold(builder, |builder, count| builder.max_in_flight(count))
            .unstarted()
    }

    #[cfg(not(feature = "redis"))]
    fn connection(&self, _url: &str) -> Result<Redis, ConfigError> {
        Err(ConfigError::new("redis", "url", "needs seawall's `redis` feature"))
    }
}

/// One of a running stack's connections. Its handle stays the same when a reload changes the server.
#[cfg(feature = "redis")]
#[derive(Default)]
pub(super) struct RunningRedis(std::sync::OnceLock<Redis>);

#[cfg(feature = "redis")]
impl RunningRedis {
    /// `None` while the config has no such connection.
    pub(super) fn get(&self) -> Option<&Redis> {
        self.0.get().filter(|redis| redis.is_started())
    }

    /// The handle to build policies on, if the config asks for `wanted`.
    pub(super) fn handle_for(&self, wanted: Option<&Redis>) -> Option<Redis> {
        wanted.map(|wanted| self.0.get().unwrap_or(wanted).clone())
    }

    /// Goes over to the settings of `wanted`. The result ends with the first attempt to connect.
    pub(super) fn switch_to(
        &self,
        wanted: Option<&Redis>,
        runtime: Option<&tokio::runtime::Handle>,
    ) -> Option<impl Future + use<>> {
        let Some((wanted, runtime)) = wanted.zip(runtime) else {
            self.0.get().inspect(|redis| redis.stop());
            return None;
        };
        self.0.get_or_init(|| wanted.clone()).start_as(wanted, runtime)
    }
}
