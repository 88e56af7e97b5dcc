use std::sync::Arc;

use super::{Cause, Fallback, Standby};
use crate::{
    ConfigError,
    config::Check,
    dispatch::opaque_debug,
    stripe::Spread,
    telemetry::{ByCause, FALLBACKS},
};

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) causes: Vec<Cause>,
    pub(super) for_writes: bool,
}

/// The settings of a [`Fallback`].
#[must_use]
pub struct FallbackBuilder<F> {
    source: F,
    settings: Settings,
}

opaque_debug!(FallbackBuilder<F>);

impl<F> FallbackBuilder<F> {
    pub(super) fn new(source: F) -> Self {
        let causes = Cause::ALL.into();
        Self { source, settings: Settings { name: "fallback".into(), causes, for_writes: false } }
    }

    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Answers only for these causes.
    pub fn on(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.settings.causes = causes.into_iter().collect();
        self
    }

    /// Also answers for calls that may change something: a POST, or any gRPC method.
    ///
    /// Such a call may have taken effect before it failed, or not at all.
    pub fn for_writes_too(mut self) -> Self {
        self.settings.for_writes = true;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Fallback<F>, ConfigError> {
        let Self { source, settings } = self;
        let check = Check::layer(&settings.name)?;
        check.that("on", !settings.causes.is_empty(), "must name at least one cause")?;
        let by_cause = ByCause::new(FALLBACKS, &settings.name);
        Ok(Fallback(Spread::new(Standby { source, settings, by_cause, answered: Arc::default() })))
    }
}
