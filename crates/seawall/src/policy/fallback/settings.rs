//! A fallback's settings, and their builder.

use std::sync::Arc;

use seawall_core::{ConfigError, check::Check, opaque_debug, settings::unit, telemetry::ByCause};
use serde::{Deserialize, Serialize};

use super::{Cause, Fallback, FallbackState};
use crate::util::metrics::FALLBACKS;

/// A fallback's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    /// `None` stands for every cause.
    #[serde(with = "unit")]
    pub(crate) on: Option<Vec<Cause>>,
    #[serde(with = "unit")]
    pub(crate) for_writes_too: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { name: "fallback".into(), on: None, for_writes_too: false }
    }
}

impl Settings {
    pub(super) fn answers_for(&self, cause: Cause) -> bool {
        self.on.as_ref().is_none_or(|causes| causes.contains(&cause))
    }
}

/// The settings of a [`Fallback`].
#[must_use]
pub struct FallbackBuilder<F> {
    source: F,
    settings: Settings,
}

opaque_debug!(FallbackBuilder<F>);

impl<F> FallbackBuilder<F> {
    pub(crate) fn new(source: F, settings: Settings) -> Self {
        Self { source, settings }
    }

    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Answers only for these causes, and for those of an earlier call.
    pub fn on(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.settings.on.get_or_insert_default().extend(causes);
        self
    }

    /// Also answers for calls that may change something: a POST, or any gRPC method.
    ///
    /// Such a call may have taken effect before it failed, or not at all.
    pub fn for_writes_too(mut self) -> Self {
        self.settings.for_writes_too = true;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Fallback<F>, ConfigError> {
        let Self { source, settings } = self;
        let check = Check::layer(&settings.name)?;
        check.that("on", settings.on != Some(Vec::new()), "must name at least one cause")?;
        let by_cause = ByCause::new(FALLBACKS, &settings.name);
        Ok(Fallback(Arc::new(FallbackState {
            source,
            settings,
            by_cause,
            answered: Arc::default(),
        })))
    }
}
