//! The progress of a request body, so that a slow caller is not taken for a slow service.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A request body's progress, written by its reader and read by the timeout and the breaker.
#[derive(Clone, Debug)]
pub struct Upload(Arc<Mutex<(UploadPhase, Instant)>>);

/// Where a request body stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadPhase {
    /// The service has not started to read it.
    Unread,
    /// The service has asked for more, and the caller has not sent it.
    AwaitingCaller,
    /// The service has some, and has not asked for more.
    AwaitingService,
    /// The service has read it all, or wants no more.
    Ended,
    /// The caller broke it off.
    Broken,
    /// It is of a type that cannot be watched, so a delay may be either side's.
    Unseen,
}

impl Upload {
    /// A body that is in this phase as of now.
    pub fn new(phase: UploadPhase) -> Self {
        Self(Arc::new(Mutex::new((phase, Instant::now()))))
    }

    /// Records what the latest read found. A body that is over stays as it is.
    pub fn advance(&self, next: UploadPhase) {
        let mut state = self.0.lock();
        match (state.0, next) {
            (UploadPhase::Ended | UploadPhase::Broken, _) => {}
            // Being polled again is no progress.
            (UploadPhase::AwaitingCaller, UploadPhase::AwaitingCaller) => {}
            _ => *state = (next, Instant::now()),
        }
    }

    /// The service wants no more. If it never read any, that is no progress.
    pub fn close(&self) {
        let mut state = self.0.lock();
        match state.0 {
            UploadPhase::Ended | UploadPhase::Broken => {}
            UploadPhase::Unread => state.0 = UploadPhase::Ended,
            _ => *state = (UploadPhase::Ended, Instant::now()),
        }
    }

    /// Whether both follow the same body.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The phase, and the time of the last progress.
    pub fn progress(&self) -> (UploadPhase, Instant) {
        *self.0.lock()
    }
}
