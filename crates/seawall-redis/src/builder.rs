use std::{fmt, sync::Arc, time::Duration};

use fred::{
    clients::Client,
    interfaces::ClientLike,
    types::config::{Config, ConnectionConfig},
};
use seawall_core::{ConfigError, config::Check};
use tokio::sync::oneshot;

use crate::{AbortOnDrop, Redis, keys::Keys, link::Link, session::Dialer};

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
        Self::new(parse(url.trim()), ConnectionConfig::default())
    }

    pub(crate) fn from_client(client: &Client) -> Self {
        Self::new(Ok(client.client_config()), client.connection_config().clone())
    }

    fn new(server: Result<Config, String>, connection: ConnectionConfig) -> Self {
        let (namespace, command_timeout) = ("seawall".into(), Duration::from_millis(200));
        Self { server, connection, namespace, command_timeout, max_in_flight: 2048 }
    }

    /// What every key and channel starts with, to keep apps that share a server apart.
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
        let dialer = Dialer::new(self.checked()?.clone(), self.connection);
        let link = Arc::new(Link::new(
            Keys::new(&self.namespace),
            self.command_timeout,
            self.max_in_flight,
        )?);
        let (tried, first_attempt) = oneshot::channel();
        let supervisor =
            AbortOnDrop(tokio::spawn(dialer.stay_connected(link.clone(), tried)).abort_handle());
        let _ = first_attempt.await;
        Ok(Redis { link, _supervisor: Arc::new(supervisor) })
    }

    fn checked(&self) -> Result<&Config, ConfigError> {
        let name = "redis".into();
        let check = Check::layer(&name)?;
        check.that("namespace", !self.namespace.is_empty(), "must not be empty")?;
        check.positive("command_timeout", Some(self.command_timeout))?;
        check.positive("max_in_flight", Some(self.max_in_flight))?;
        self.server.as_ref().map_err(|problem| check.fault("url", problem))
    }
}

/// An error never repeats the URL, which may hold a password.
fn parse(url: &str) -> Result<Config, String> {
    let scheme =
        url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).unwrap_or_default();
    let family = scheme.trim_end_matches("-cluster").trim_end_matches("-sentinel");
    let wants_tls = match family {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => return Err("must start with redis://, redis-sentinel:// or redis-cluster://, or with rediss for TLS".into()),
    };
    let config = Config::from_url(url).map_err(|error| error.details().to_owned())?;
    // fred would only warn, and send the password in the clear.
    if wants_tls && !config.uses_tls() {
        return Err("TLS needs seawall's `redis-tls` feature".into());
    }
    Ok(config)
}

impl fmt::Debug for RedisBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
