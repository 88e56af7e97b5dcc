//! The thing to protect: a stand-in for a small database.

use std::{sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use crate::load::Query;

/// How many calls it works on at once. The rest wait in order, for as long as their callers do.
pub const WORKERS: usize = 4;
/// How long a call takes when all is well.
pub const USUAL_WORK: Duration = Duration::from_millis(40);

/// What a worker does with a call.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    AnswerAfter(Duration),
    FailAfter(Duration),
}

impl Work {
    pub const USUAL: Self = Self::AnswerAfter(USUAL_WORK);
}

/// The work for a query that is taken up this long after the start of the run.
pub type Script = fn(Duration, Query) -> Work;

#[derive(Debug, thiserror::Error)]
#[error("the origin is down")]
pub(crate) struct Down;

#[derive(Debug)]
pub(crate) struct Origin {
    script: Script,
    workers: Semaphore,
    started: OnceLock<Instant>,
    calls: Mutex<Vec<Duration>>,
}

impl Origin {
    pub(crate) fn new(script: Script) -> Self {
        let workers = Semaphore::new(WORKERS);
        Self { script, workers, started: OnceLock::new(), calls: Mutex::default() }
    }

    /// Starts the run. Until now calls were free and uncounted, so that caches could be filled.
    pub(crate) fn start(&self) -> Instant {
        *self.started.get_or_init(Instant::now)
    }

    pub(crate) async fn read(&self, query: Query) -> Result<Option<String>, Down> {
        let Some(started) = self.started.get() else { return Ok(query.page()) };
        self.calls.lock().push(started.elapsed());

        let _worker = self.workers.acquire().await.map_err(|_| Down)?;
        let (time, result) = match (self.script)(started.elapsed(), query) {
            Work::AnswerAfter(time) => (time, Ok(query.page())),
            Work::FailAfter(time) => (time, Err(Down)),
        };
        sleep(time).await;
        result
    }

    /// When each call came, since the start of the run.
    pub(crate) fn calls(&self) -> Vec<Duration> {
        self.calls.lock().clone()
    }
}
