//! The settings of fault injection, and their builder.

use std::{sync::Arc, time::Duration};

use seawall_core::{ConfigError, check::Check, settings::unit};
use serde::{Deserialize, Serialize};

use super::{Chaos, Fault};
use crate::util::IntoLayer;

/// The settings of a [`Chaos`]. Its builder's methods say what they mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(super) name: Arc<str>,
    #[serde(with = "unit")]
    pub(super) enabled: bool,
    #[serde(with = "unit")]
    pub(super) seed: u32,
    #[serde(with = "unit")]
    pub(super) latency: Option<Duration>,
    #[serde(with = "unit")]
    pub(super) latency_share: Option<f64>,
    #[serde(with = "unit")]
    error_share: Option<f64>,
    #[serde(with = "unit")]
    status: Option<u16>,
    #[serde(with = "unit")]
    status_share: Option<f64>,
    #[serde(with = "unit")]
    broken_body_share: Option<f64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "chaos".into(),
            enabled: true,
            seed: 0,
            latency: None,
            latency_share: None,
            error_share: None,
            status: None,
            status_share: None,
            broken_body_share: None,
        }
    }
}

impl Settings {
    /// Each way to fail, with its share of calls and its word in the metrics.
    pub(super) fn faults(&self) -> [(f64, Fault, &'static str); 3] {
        let status_share = self.status.map(|_| self.status_share.unwrap_or(1.0));
        [
            (self.error_share, Fault::Error, "error"),
            (status_share, Fault::Status(self.status.unwrap_or_default()), "status"),
            (self.broken_body_share, Fault::BrokenBody, "broken_body"),
        ]
        .map(|(share, fault, cause)| (share.unwrap_or(0.0), fault, cause))
    }

    fn check(&self) -> Result<(), ConfigError> {
        let check = Check::layer(&self.name)?;
        for (setting, share) in [
            ("latency_share", self.latency_share),
            ("error_share", self.error_share),
            ("status_share", self.status_share),
            ("broken_body_share", self.broken_body_share),
        ] {
            check.share(setting, share.filter(|share| *share != 0.0))?;
        }
        check.that(
            "latency_share",
            self.latency.is_some() || self.latency_share.is_none(),
            "needs `latency`",
        )?;
        check.that(
            "status_share",
            self.status.is_some() || self.status_share.is_none(),
            "needs `status`",
        )?;
        check.that(
            "status",
            self.status.is_none_or(|status| (200..600).contains(&status)),
            "must be 200 to 599",
        )?;
        let total: f64 = self.faults().iter().map(|(share, ..)| share).sum();
        check.that(
            "",
            total <= 1.0 + 1e-9,
            "the shares of errors, statuses and broken bodies add up to more than 1",
        )
    }
}

/// The settings of a [`Chaos`]. A share of calls is from 0 to 1.
#[derive(Clone, Debug)]
#[must_use]
pub struct ChaosBuilder(Settings);

impl ChaosBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self(settings)
    }

    /// Names the layer in logs and errors.
    pub fn name(self, name: &str) -> Self {
        Self(Settings { name: name.into(), ..self.0 })
    }

    /// Delays this share of calls by this long.
    pub fn latency(self, share: f64, delay: Duration) -> Self {
        Self(Settings { latency_share: Some(share), latency: Some(delay), ..self.0 })
    }

    /// Fails this share of calls as a broken connection would.
    pub fn errors(self, share: f64) -> Self {
        Self(Settings { error_share: Some(share), ..self.0 })
    }

    /// Answers this share of calls with an HTTP status.
    pub fn status(self, share: f64, status: u16) -> Self {
        Self(Settings { status_share: Some(share), status: Some(status), ..self.0 })
    }

    /// Lets this share of calls reach the service, and then breaks their responses.
    pub fn broken_bodies(self, share: f64) -> Self {
        Self(Settings { broken_body_share: Some(share), ..self.0 })
    }

    /// Chooses which calls are unlucky. The default is 0.
    pub fn seed(self, seed: u32) -> Self {
        Self(Settings { seed, ..self.0 })
    }

    /// Starts it switched off, until [`set_enabled`](Chaos::set_enabled) or an operator turns it on.
    pub fn disabled(self) -> Self {
        Self(Settings { enabled: false, ..self.0 })
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Chaos, ConfigError> {
        self.0.check()?;
        Ok(Chaos::new(self.0))
    }
}

impl IntoLayer for ChaosBuilder {
    type Layer = Chaos;

    fn into_layer(self, _slot: &str) -> Result<Chaos, ConfigError> {
        self.build()
    }
}
