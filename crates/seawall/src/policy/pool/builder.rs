use std::{sync::Arc, time::Duration};

use seawall_core::{ConfigError, check::Check};

use super::{IsolatedPool, Threads};
use crate::policy::bulkhead::{Bulkhead, BulkheadBuilder};

const MAX_THREADS: usize = 4096;

/// The settings of an [`IsolatedPool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct IsolatedPoolBuilder {
    name: Arc<str>,
    threads: usize,
    queue: usize,
    max_wait: Option<Duration>,
}

impl IsolatedPoolBuilder {
    pub(super) fn new(threads: usize) -> Self {
        Self { name: "pool".into(), threads, queue: 64, max_wait: None }
    }

    /// Names the layer in logs and errors, and its threads.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// Lets up to this many calls wait for a thread.
    pub fn queue(mut self, length: usize) -> Self {
        self.queue = length;
        self
    }

    /// Lets calls wait this long for a thread, in order of arrival.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.max_wait = Some(time);
        self
    }

    /// Checks the settings and starts the threads.
    pub fn build(self) -> Result<IsolatedPool, ConfigError> {
        let check = Check::layer(&self.name)?;
        let problem = format_args!("must be 1 to {MAX_THREADS}, not {}", self.threads);
        check.that("threads", (1..=MAX_THREADS).contains(&self.threads), problem)?;
        let bulkhead = Bulkhead::max_concurrent(self.threads).name(&self.name);
        let bulkhead = self
            .max_wait
            .into_iter()
            .fold(bulkhead.queue(self.queue), BulkheadBuilder::max_wait)
            .build()?;
        let threads = Threads::start(&self.name, self.threads)
            .map_err(|error| check.fault("threads", error))?;
        Ok(IsolatedPool { bulkhead, threads: Arc::new(threads) })
    }
}
