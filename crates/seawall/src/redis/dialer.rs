//! Opening a connection to one server.
//!
//! fred is used for single connections alone. Its reconnecting would queue commands and send them
//! late, and hide the gap in which events are lost. Its cluster client spends a command's attempts
//! on redirections, and takes another command's reply for that of `ASKING`.

use std::{future::pending, time::Duration};

use fred::{
    clients::Client,
    error::Error,
    interfaces::ClientLike,
    types::{
        ClusterHash, CustomCommand, FromValue, Value,
        config::{Blocking, Config, ConnectionConfig, PerformanceConfig, Server, ServerConfig},
    },
};
use tokio::{task::JoinHandle, time::timeout};

use crate::store::StoreError;

/// Short enough that a dead sentinel or node leaves time to try the next.
const CONNECT_WITHIN: Duration = Duration::from_secs(1);
/// fred's handshake takes up to four round trips.
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(2);
pub(crate) const REPLY_WITHIN: Duration = Duration::from_secs(2);
/// How many events may wait to be handled before some are missed.
const EVENTS: usize = 8192;

#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) config: Config,
    connection: ConnectionConfig,
}

impl Dialer {
    pub(crate) fn new(mut config: Config, mut connection: ConnectionConfig) -> Self {
        (config.fail_fast, config.blocking) = (true, Blocking::Block);
        // A script that is sent twice would charge twice.
        connection.max_command_attempts = 1;
        connection.max_command_buffer_len = 0;
        connection.tcp.nodelay.get_or_insert(true);
        connection.connection_timeout = connection.connection_timeout.min(CONNECT_WITHIN);
        connection.internal_command_timeout =
            connection.internal_command_timeout.min(HANDSHAKE_WITHIN);
        Self { config, connection }
    }

    /// The config for a server that the user has named, or that a sentinel or a cluster has.
    pub(crate) fn config_for(&self, server: &Server) -> Config {
        let mut config = self.config.clone();
        if config.server.is_clustered() || config.server.is_sentinel() {
            config.server =
                ServerConfig::Centralized { server: self.with_tls_name(server.clone()) };
        }
        config
    }

    pub(crate) async fn dial(&self, config: Config) -> Result<Connection, Error> {
        let performance =
            PerformanceConfig { broadcast_channel_capacity: EVENTS, ..Default::default() };
        let client = Client::new(config, Some(performance), Some(self.connection.clone()), None);
        let watcher = client.clone();
        // Polled first, so that it is listening before the task can report.
        let (connected, connection) = tokio::join!(biased; watcher.wait_for_connect(), async {
            Connection { task: client.connect(), client }
        });
        connected.map(|()| connection)
    }

    /// Servers name each other by address, and the user's client may say what certificate to expect.
    #[cfg(feature = "redis-tls")]
    fn with_tls_name(&self, mut server: Server) -> Server {
        use fred::types::config::TlsHostMapping;
        let (Some(tls), Ok(address)) = (&self.config.tls, server.host.parse()) else {
            return server;
        };
        let named = self.config.server.hosts().pop().map(|named| named.host).unwrap_or_default();
        let mapped = match &tls.hostnames {
            TlsHostMapping::None => None,
            TlsHostMapping::DefaultHost => Some(named),
            TlsHostMapping::Custom(mapping) => mapping.map(&address, &named).map(Into::into),
        };
        server.tls_server_name = server.tls_server_name.or(mapped);
        server
    }

    #[cfg(not(feature = "redis-tls"))]
    fn with_tls_name(&self, server: Server) -> Server {
        server
    }
}

/// It closes when it is dropped.
pub(crate) struct Connection {
    pub(crate) client: Client,
    task: JoinHandle<Result<(), Error>>,
}

impl Connection {
    pub(crate) async fn closed(&mut self) {
        // Only a runtime that shuts down cancels the task, and that is no loss to warn of.
        if (&mut self.task).await.is_err_and(|error| error.is_cancelled()) {
            pending().await
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(crate) fn command(name: &'static str) -> CustomCommand {
    CustomCommand::new_static(name, ClusterHash::FirstKey, false)
}

/// Sends a command that is not a script, and waits for its reply within a bound.
pub(crate) async fn ask<T: FromValue>(
    client: &Client,
    name: &'static str,
    arguments: &[&str],
) -> Result<T, StoreError> {
    let arguments = arguments.iter().map(|word| Value::from(*word)).collect();
    let reply = timeout(REPLY_WITHIN, client.custom(command(name), arguments)).await;
    reply.map_err(|_| StoreError::new("Redis does not answer"))?.map_err(describe)
}

pub(crate) fn describe(error: Error) -> StoreError {
    let is_denied = ["NOPERM", "The user executing", "ACL failure"]
        .iter()
        .any(|words| error.details().contains(words));
    let advice = if is_denied {
        ". The user needs the rights in docs/redis.md, for this namespace"
    } else {
        ""
    };
    StoreError::new(format_args!("{}: {}{advice}", error.kind().to_str(), error.details()))
}
