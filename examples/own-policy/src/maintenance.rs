//! A policy that turns calls away during maintenance. It uses seawall's public API alone.

use std::time::Duration;

use parking_lot::RwLock;
use seawall::{
    ConfigError, Rejection,
    admin::{Command, CommandFuture, Force, Watched},
    admission::{Admission, Decision},
    settings::{Configurable, unit},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    on: bool,
    /// When callers are told to come back.
    #[serde(with = "unit")]
    retry_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { on: false, retry_after: Duration::from_secs(60) }
    }
}

pub(crate) struct Maintenance(RwLock<Settings>);

impl Maintenance {
    pub(crate) fn new(name: &str, settings: Settings) -> Result<Self, ConfigError> {
        if settings.retry_after.is_zero() {
            return Err(ConfigError::new(name, "retry_after", "must be more than zero"));
        }
        Ok(Self(RwLock::new(settings)))
    }
}

/// It reads nothing from a request, so it fits any service.
impl<Req> Admission<Req> for Maintenance {
    type Permit = ();

    fn admit(&self, _request: &Req) -> Decision<()> {
        let Settings { on, retry_after } = self.settings();
        if on { Rejection::CircuitOpen { retry_after }.into() } else { Decision::Admit(()) }
    }
}

impl Configurable for Maintenance {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        self.0.read().clone()
    }

    fn can_update(&self, _new: &Settings) -> bool {
        true
    }

    fn update(&self, new: Settings) {
        *self.0.write() = new;
    }
}

impl Watched for Maintenance {
    fn snapshot(&self) -> Option<Value> {
        Some(json!({ "type": "maintenance", "settings": self.settings() }))
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        let Command::Force(force) = command else { return None };
        self.0.write().on = force == Force::Open;
        Some(Box::pin(async { Ok(()) }))
    }
}
