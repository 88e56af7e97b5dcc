use std::{sync::Arc, time::Duration};

use super::{Coalesce, CoalesceHandle};
use crate::{
    ConfigError,
    config::Check,
    share::{Sharing, Waiting},
};

/// The settings of a [`Coalesce`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CoalesceBuilder<R> {
    name: Arc<str>,
    waiting: Waiting,
    rules: R,
}

impl<R: Sharing> CoalesceBuilder<R> {
    pub(super) fn new(rules: R) -> Self {
        Self { name: "coalesce".into(), waiting: Waiting::DEFAULT, rules }
    }

    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// How many callers may wait for one call. Any more are refused as overload.
    pub fn max_waiters(mut self, count: usize) -> Self {
        self.waiting.max_waiters = count;
        self
    }

    /// How long a caller waits for another's call before it times out.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.waiting.max_wait = time;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Coalesce<R>, ConfigError> {
        let check = Check::layer(&self.name)?;
        self.waiting.check(&check)?;
        self.rules.check(&check)?;
        let handle = CoalesceHandle::new(self.name, self.waiting);
        Ok(Coalesce { handle, rules: Arc::new(self.rules) })
    }
}

#[doc(hidden)]
impl<R> AsMut<R> for CoalesceBuilder<R> {
    fn as_mut(&mut self) -> &mut R {
        &mut self.rules
    }
}
