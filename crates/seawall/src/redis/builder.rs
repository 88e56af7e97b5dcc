use std::{fmt, time::Duration};

use fred::{
    clients::Client,
    interfaces::ClientLike,
    types::config::{Config, ConnectionConfig},
};
use seawall_core::{ConfigError, check::Check};
use tokio::runtime::Handle;

use crate::redis::{
    Redis, dialer::Dialer, keys::KeyNames, link::Link, listeners::Listeners, session::Context, url,
};

const NO_NAMESPACE: &str = "is required: name your service, so that it shares no responses or limits with others on the same Redis. To go on using what was stored without one, name it \"seawall\"";

/// The settings of a [`Redis`] connection.
#[derive(Clone)]
#[must_use]
pub struct RedisBuilder {
    server: Result<Config, String>,
    connection: ConnectionConfig,
    namespace: String,
    command_timeout: Duration,
    max_in_flight: usize,
}

impl RedisBuilder {
    pub(crate) fn from_url(url: &str) -> Self {
        Self::new(url::parse(url.trim()), ConnectionConfig::default())
    }

    pub(crate) fn from_client(client: &Client) -> Self {
        Self::new(Ok(client.client_config()), client.connection_config().clone())
    }

    fn new(server: Result<Config, String>, connection: ConnectionConfig) -> Self {
        let (namespace, command_timeout) = (String::new(), Duration::from_millis(200));
        Self { server, connection, namespace, command_timeout, max_in_flight: 2048 }
    }

    /// What every key and channel starts with, to keep services that share a server apart. It is
    /// required.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// How long one command may take.
    pub fn command_timeout(mut self, time: Duration) -> Self {
        self.command_timeout = time;
        self
    }

    /// How many commands may be under way. Any more wait their turn, within their timeout.
    pub fn max_in_flight(mut self, commands: usize) -> Self {
        self.max_in_flight = commands;
        self
    }

    /// Checks the settings without connecting.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.checked().map(drop)
    }

    /// Checks the settings and makes the first attempt to connect, which takes 2 s at most.
    ///
    /// Only a bad setting is an error. If Redis is down, it is tried again for ever, and layers
    /// work without it until then.
    pub async fn connect(self) -> Result<Redis, ConfigError> {
        let redis = self.unstarted()?;
        let _ = redis.start(&Handle::current()).await;
        Ok(redis)
    }

    pub(crate) fn unstarted(self) -> Result<Redis, ConfigError> {
        let config = self.checked()?.clone();
        let context = Context {
            keys: KeyNames::new(&self.namespace),
            listeners: Listeners::new(config.database.unwrap_or(0)),
            dialer: Dialer::new(config, self.connection),
            history: Default::default(),
            check_now: Default::default(),
        };
        Link::new(context, self.command_timeout, self.max_in_flight).map(Redis::new)
    }

    fn checked(&self) -> Result<&Config, ConfigError> {
        let check = Check::layer("redis")?;
        let config = self.server.as_ref().map_err(|problem| check.fault("url", problem))?;
        check.that("namespace", !self.namespace.is_empty(), NO_NAMESPACE)?;
        check.positive("command_timeout", Some(self.command_timeout))?;
        check.positive("max_in_flight", Some(self.max_in_flight))?;
        Ok(config)
    }
}

impl fmt::Debug for RedisBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
