//! A service that shows what the layers are doing and, given a token, lets an operator step in.
//!
//! It answers at whatever path it is mounted on. Anyone who can reach it can read the snapshot,
//! which has counts, states, settings and the names of layers and endpoints, but no keys and no secrets.
//!
//! ```
//! use axum::{Router, routing::get};
//! use seawall::{admin::Admin, prelude::*};
//!
//! let stack = Stack::builder().cache(HttpCache::builder()).breaker(Breaker::builder()).build()?;
//! let admin = Admin::builder().watch("api", &stack).token("a long random string").build()?;
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(stack.http());
//! let operators: Router = Router::new().route_service("/seawall", admin);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! `GET` gives a JSON object with a member for each layer, such as `api.breaker`, which has its
//! counts and the `settings` in force. `POST`, with
//! `Authorization: Bearer <token>`, takes one of these and answers 204:
//!
//! | Body | Effect |
//! |---|---|
//! | `{"layer": "api.breaker", "force": "open"}` | Forces the breaker `open` or `closed`, or with `auto` resets it. It is this instance's breaker alone. |
//! | `{"layer": "api.cache", "invalidate": "/items/7"}` | Invalidates a URL, a path on every host, or a typed cache's key as JSON. There are no wildcards. |
//! | `{"layer": "api.cache", "invalidate_tag": "items"}` | Invalidates a tag. |
//! | `{"layer": "api.client_limit", "reset": "ada"}` | Forgets what a limiter's key has spent. The key is a text, an address, a number, or a list of these. An IPv6 caller goes by the address of its network. The name of several limits that are charged together resets the key in them all, and `{}` resets those that have no key. |
//! | `{"layer": "api.chaos", "enable": false}` | Stops or starts the injecting of faults, on this instance. |
//!
//! An error is `{"error": ".."}`: 403 if no token is set, 401 for a wrong one, 404 for an unknown
//! layer, 400 for a command that the layer does not take, 413 for a body over 16 KiB, and 503 if
//! Redis has not confirmed a change. An invalidation is then sent again when Redis is back. A reset
//! is not, so repeat it until the answer is 204.

mod service;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use seawall_core::watch::{Command, CommandError, CommandFuture, Force, Watched};
use seawall_core::{
    ConfigError,
    check::{BadSetting, Check},
    watch::{Visit, walk},
};
use serde_json::Value;

use crate::key::{Digest, Digester};

const MIN_TOKEN_LENGTH: usize = 16;

/// The admin service. It is a tower service for HTTP requests, and never fails.
#[derive(Clone)]
pub struct Admin(Arc<AdminBuilder>);

/// The layers that an [`Admin`] shows, and its token.
#[must_use]
pub struct AdminBuilder {
    layers: Vec<(String, Box<dyn Watched + Send + Sync>)>,
    /// A digest, so that comparing takes the same time whatever the length of a guess.
    token: Option<Digest>,
    fault: Option<BadSetting>,
}

impl Admin {
    /// A builder with no layers, and commands off.
    pub fn builder() -> AdminBuilder {
        AdminBuilder { layers: Vec::new(), token: None, fault: None }
    }

    /// What `GET` answers with.
    pub fn snapshot(&self) -> Value {
        let mut layers = BTreeMap::new();
        self.0.walk(&mut |name, layer| {
            layers.extend(layer.snapshot().map(|snapshot| (name.to_owned(), snapshot)))
        });
        layers.into_iter().collect()
    }
}

impl AdminBuilder {
    /// Shows a layer under this name, or each layer of a stack as `name.slot`.
    pub fn watch(
        mut self,
        name: &str,
        layer: &(impl Watched + Clone + Send + Sync + 'static),
    ) -> Self {
        self.layers.push((name.into(), Box::new(layer.clone())));
        self
    }

    /// Turns commands on for callers that have this token, which is 16 characters or more.
    pub fn token(mut self, token: &str) -> Self {
        let token = token.trim();
        if token.len() < MIN_TOKEN_LENGTH {
            let problem = format!("must be at least {MIN_TOKEN_LENGTH} characters");
            self.fault.get_or_insert(BadSetting { setting: "token", problem });
        }
        self.token = Some(digest(token.as_bytes()));
        self
    }

    /// Checks the settings and makes the service.
    pub fn build(self) -> Result<Admin, ConfigError> {
        let check = Check::layer("admin")?;
        check.earlier(self.fault.as_ref())?;
        let mut names = self.names();
        names.sort();
        if let Some([name, _]) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(check.fault("watch", format_args!("two layers are named {name:?}")));
        }
        Ok(Admin(Arc::new(self)))
    }

    /// A reload can add and remove layers, so they are found anew each time.
    fn walk(&self, visit: &mut Visit<'_>) {
        self.layers.iter().for_each(|(name, layer)| walk(name, &**layer, visit));
    }

    fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.walk(&mut |name, layer| names.extend(layer.snapshot().map(|_| name.to_owned())));
        names
    }
}

fn digest(token: &[u8]) -> Digest {
    Digester::new("admin token").field(token).digest()
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Admin").field(&self.0.names()).finish()
    }
}

impl fmt::Debug for AdminBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AdminBuilder").field(&self.names()).finish()
    }
}
