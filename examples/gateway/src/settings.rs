//! The gateway's file: a few keys of its own, then the stack's tables.

use std::{fs, net::SocketAddr, path::Path};

use seawall::{
    admin::{Admin, AdminBuilder},
    config::{BalancerConfig, StackConfig},
};
use serde::Deserialize;
use tower::BoxError;

#[derive(Deserialize)]
pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) admin: Option<SocketAddr>,
    admin_token: Option<String>,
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
        let settings: Self = serde_path_to_error::deserialize(table).map_err(|error| {
            let (key, problem) = (error.path(), error.inner().message());
            if key.iter().len() == 0 {
                problem.into()
            } else {
                format!("invalid setting `{key}`: {problem}")
            }
        })?;
        if settings.upstreams.is_empty() {
            return Err("invalid setting `upstreams`: must have at least one URL".into());
        }
        settings.balancer.check(&settings.upstreams)?;
        settings.admin_builder().build()?;
        settings.stack.check()?;
        Ok(settings)
    }

    pub(crate) fn admin_builder(&self) -> AdminBuilder {
        self.admin_token.iter().fold(Admin::builder(), |admin, token| admin.token(token))
    }

    /// The first of the gateway's own keys that differs. None of them can change while it runs.
    pub(crate) fn changed_key(&self, new: &Self) -> Option<&'static str> {
        let keys = [
            ("listen", self.listen != new.listen),
            ("admin", self.admin != new.admin),
            ("admin_token", self.admin_token != new.admin_token),
            ("upstreams", self.upstreams != new.upstreams),
            ("balancer", self.balancer != new.balancer),
        ];
        keys.into_iter().find_map(|(key, differs)| differs.then_some(key))
    }
}
