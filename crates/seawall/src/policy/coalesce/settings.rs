//! A coalescer's settings, and their builder.

use std::{sync::Arc, time::Duration};

use seawall_core::{ConfigError, check::Check, settings::unit};
use serde::{Deserialize, Serialize};

use super::{Coalesce, CoalesceHandle};
use crate::{
    key::Reach,
    policy::share::{Binding, Reuse, Sharing, Waiting},
};

/// A coalescer's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    #[serde(with = "unit")]
    pub(crate) max_waiters: usize,
    #[serde(with = "unit")]
    pub(crate) max_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "coalesce".into(),
            max_waiters: Waiting::DEFAULT.max_waiters,
            max_wait: Waiting::DEFAULT.max_wait,
        }
    }
}

/// The settings of a [`Coalesce`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CoalesceBuilder<R> {
    settings: Settings,
    rules: R,
}

impl<R: Sharing> CoalesceBuilder<R> {
    pub(crate) fn new(rules: R, settings: Settings) -> Self {
        Self { settings, rules }
    }

    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// How many callers may wait for one call. Any more are refused as overload.
    pub fn max_waiters(mut self, count: usize) -> Self {
        self.settings.max_waiters = count;
        self
    }

    /// How long a caller waits for another's call before it times out.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.settings.max_wait = time;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(mut self) -> Result<Coalesce<R>, ConfigError> {
        let check = Check::layer(&self.settings.name)?;
        let waiting =
            Waiting { max_waiters: self.settings.max_waiters, max_wait: self.settings.max_wait };
        waiting.check(&check)?;
        let (reach, reuse) = (Reach::Process, Reuse::InFlight);
        self.rules.bind(&Binding { name: &self.settings.name, reach, max_size: 0, reuse })?;
        let handle = CoalesceHandle::new(self.settings.name.clone(), waiting);
        Ok(Coalesce { handle, rules: Arc::new(self.rules), settings: self.settings })
    }
}

#[doc(hidden)]
impl<R> AsMut<R> for CoalesceBuilder<R> {
    fn as_mut(&mut self) -> &mut R {
        &mut self.rules
    }
}
