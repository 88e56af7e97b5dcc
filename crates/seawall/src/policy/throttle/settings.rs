//! A throttle's settings, and their builder.

use std::{sync::Arc, time::Duration};

use seawall_core::{ConfigError, admission::AdmissionLayer, check::Check, settings::unit};
use serde::{Deserialize, Serialize};

use super::{Flows, Throttle};
use crate::util::IntoLayer;

/// A throttle's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(super) name: Arc<str>,
    #[serde(with = "unit")]
    pub(super) max_wait: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { name: "throttle".into(), max_wait: None }
    }
}

/// The settings of a [`Throttle`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ThrottleBuilder(Settings);

impl ThrottleBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self(settings)
    }

    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.0.name = name.into();
        self
    }

    /// Lets a call wait for its turn, if that comes within this time and before its deadline.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.0.max_wait = Some(time);
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Throttle, ConfigError> {
        let name = self.0.name.clone();
        Check::layer(&name)?.positive("max_wait", self.0.max_wait)?;
        let flows = Arc::new(Flows::new(self.0));
        AdmissionLayer::with_causes(&name, flows, &["overloaded", "rate_limited"]).map(Throttle)
    }
}

impl IntoLayer for ThrottleBuilder {
    type Layer = Throttle;

    fn into_layer(self, _slot: &str) -> Result<Throttle, ConfigError> {
        self.build()
    }
}
