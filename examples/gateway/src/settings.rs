//! The gateway's file: a few keys of its own, then the stack's tables.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use seawall::{
    admin::{Admin, AdminBuilder},
    config::{BalancerConfig, StackConfig},
    http::Audience,
    settings::unit,
};
use serde::Deserialize;
use tower::BoxError;

const OWN_KEYS: [&str; 7] =
    ["listen", "admin", "admin_token", "idle_timeout", "drain_timeout", "upstreams", "balancer"];

/// Longer than the minute for which a cloud balancer reuses a connection, so that it closes first.
fn usual_idle_timeout() -> Duration {
    Duration::from_secs(75)
}

fn usual_drain_timeout() -> Duration {
    Duration::from_secs(30)
}

#[derive(Deserialize)]
pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) admin: Option<SocketAddr>,
    admin_token: Option<String>,
    #[serde(default = "usual_idle_timeout", with = "unit")]
    pub(crate) idle_timeout: Duration,
    #[serde(default = "usual_drain_timeout", with = "unit")]
    pub(crate) drain_timeout: Duration,
    pub(crate) upstreams: Vec<String>,
    #[serde(default)]
    pub(crate) balancer: BalancerConfig,
    #[serde(flatten)]
    pub(crate) stack: StackConfig,
}

impl Settings {
    /// Reads the file and checks all of it.
    pub(crate) fn read(path: &Path) -> Result<Self, BoxError> {
        let text = fs::read_to_string(path)?;
        // toml's own message would quote the line, which may hold a password.
        let table = text.parse::<toml::Table>().map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            format!("line {}: {}", before.split(|byte| *byte == b'\n').count(), error.message())
        })?;
        let mut settings: Self = serde_path_to_error::deserialize(table).map_err(|error| {
            let (key, problem) = (error.path(), error.inner().message());
            match key.to_string().as_str() {
                "." if problem.contains("unknown field") && problem.contains("`client_limit`") => {
                    format!("{problem}, or the gateway's own {OWN_KEYS:?}")
                }
                "." => problem.into(),
                "balancer" if problem.starts_with("invalid setting") => problem.into(),
                "admin_token" => "invalid setting `admin_token`: must be in quotes".into(),
                "listen" | "admin" => {
                    format!("invalid setting `{key}`: must be an IP address and a port, such as \"127.0.0.1:8080\"")
                }
                _ => format!("invalid setting `{key}`: {problem}"),
            }
        })?;
        if settings.upstreams.is_empty() {
            return Err("invalid setting `upstreams`: must have at least one URL".into());
        }
        if !(Duration::from_millis(1)..=Duration::from_hours(24)).contains(&settings.idle_timeout) {
            return Err("invalid setting `idle_timeout`: must be from 1 ms to a day".into());
        }
        if settings.admin == Some(settings.listen) && settings.listen.port() != 0 {
            return Err("invalid setting `admin`: must differ from `listen`".into());
        }
        settings.balancer.check(&settings.upstreams)?;
        settings
            .admin_builder()
            .build()
            .map_err(|bad| bad.to_string().replace("admin.", "admin_"))?;
        settings.stack = settings.stack.default_audience(Audience::Headers);
        settings.stack.check()?;
        Ok(settings)
    }

    pub(crate) fn admin_builder(&self) -> AdminBuilder {
        self.admin_token.iter().fold(Admin::builder(), |admin, token| admin.token(token))
    }

    /// The first of the gateway's own keys that differs. None of them can change while it runs.
    pub(crate) fn changed_key(&self, new: &Self) -> Option<&'static str> {
        let differs = [
            self.listen != new.listen,
            self.admin != new.admin,
            self.admin_token != new.admin_token,
            self.idle_timeout != new.idle_timeout,
            self.drain_timeout != new.drain_timeout,
            self.upstreams != new.upstreams,
            self.balancer != new.balancer,
        ];
        OWN_KEYS.into_iter().zip(differs).find_map(|(key, differs)| differs.then_some(key))
    }
}
