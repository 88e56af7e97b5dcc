//! Asking the sentinels which server is the primary.
//!
//! After a failover the old primary can go on taking writes for many seconds, so they are asked
//! again with each heartbeat.

use std::collections::{HashMap, VecDeque};

use fred::{
    error::ErrorKind,
    types::config::{Config, Server, ServerConfig},
};

use crate::{
    redis::dialer::{Connection, Dialer, ask, describe},
    store::StoreError,
};

/// Sentinels are never forgotten, so there is a bound on how many are learnt of.
const MAX_SENTINELS: usize = 16;

/// A user name and a password.
type Credentials = (Option<String>, Option<String>);

pub(crate) struct Sentinels {
    dialer: Dialer,
    service: String,
    /// The next to try is first.
    servers: VecDeque<Server>,
    credentials: Vec<Credentials>,
    connection: Option<Connection>,
}

/// A sentinel's answer.
pub(crate) struct Primary {
    pub(crate) server: Server,
    /// False if the sentinel is cut off from the others, which may have chosen another.
    pub(crate) has_quorum: bool,
}

impl Sentinels {
    /// `None` unless the config names sentinels.
    pub(crate) fn of(dialer: &Dialer) -> Option<Self> {
        let config = &dialer.config;
        let ServerConfig::Sentinel { hosts, service_name, username, password } = &config.server
        else {
            return None;
        };
        // A sentinel may have credentials of its own, none, or the same as Redis.
        let mut credentials = vec![
            (username.clone(), password.clone()),
            (None, None),
            (config.username.clone(), config.password.clone()),
        ];
        credentials.dedup();
        let (service, servers) = (service_name.clone(), hosts.iter().cloned().collect());
        Some(Self { dialer: dialer.clone(), service, servers, credentials, connection: None })
    }

    /// Asks the sentinel that answered last, and then each of the others, until one is sure. If
    /// this is dropped, the next call starts at the next sentinel.
    pub(crate) async fn primary(&mut self) -> Result<Primary, StoreError> {
        let mut best = Err(StoreError::new("no sentinel is named"));
        for _ in 0..self.servers.len() + usize::from(self.connection.is_some()) {
            match self.ask_next().await {
                Ok(primary) if primary.has_quorum => return Ok(primary),
                answer => best = best.or(answer),
            }
        }
        best.map_err(|error| {
            StoreError::new(format_args!("no sentinel names the primary: {}", error.problem()))
        })
    }

    async fn ask_next(&mut self) -> Result<Primary, StoreError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect_next().await?,
        };
        let words = [["GET-MASTER-ADDR-BY-NAME", &self.service], ["CKQUORUM", &self.service]];
        let (address, quorum) = tokio::join!(
            ask::<Option<(String, u16)>>(&connection.client, "SENTINEL", &words[0]),
            ask::<String>(&connection.client, "SENTINEL", &words[1]),
        );
        let unknown = || StoreError::new("it does not know that `sentinelServiceName`");
        let (host, port) = address?.ok_or_else(unknown)?;
        // An ACL may keep the second question from us.
        let has_quorum = !quorum.is_err_and(|error| error.problem().contains("NOQUORUM"));
        self.connection = has_quorum.then_some(connection);
        Ok(Primary { server: Server::new(host, port), has_quorum })
    }

    async fn connect_next(&mut self) -> Result<Connection, StoreError> {
        self.servers.rotate_left(1);
        let server = self.servers.back().expect("there is a sentinel to try").clone();
        let mut refusal =
            StoreError::new("it refuses the credentials: give its own as `sentinelPassword`");
        for (username, password) in self.credentials.clone() {
            let config =
                Config { username, password, database: None, ..self.dialer.config_for(&server) };
            match self.dialer.dial(config).await {
                Ok(connection) => {
                    self.learn_of_others(&connection).await;
                    return Ok(connection);
                }
                Err(error) if matches!(error.kind(), ErrorKind::IO | ErrorKind::Timeout) => {
                    refusal = describe(error);
                    break;
                }
                Err(_) => {}
            }
        }
        Err(refusal)
    }

    async fn learn_of_others(&mut self, connection: &Connection) {
        let others = ask(&connection.client, "SENTINEL", &["SENTINELS", &self.service]).await;
        let others: Vec<HashMap<String, String>> = others.unwrap_or_default();
        let address = |other: &HashMap<String, String>| {
            Some(Server::new(other.get("ip")?.as_str(), other.get("port")?.parse().ok()?))
        };
        for server in others.iter().filter_map(address) {
            if self.servers.len() < MAX_SENTINELS && !self.servers.contains(&server) {
                self.servers.push_back(server);
            }
        }
    }
}
