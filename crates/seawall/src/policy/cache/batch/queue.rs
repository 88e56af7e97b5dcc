//! Requests that wait to be sent together.

use std::{future::pending, mem::take};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Asking wakes nobody: keys ask only while the driver polls them, and it looks afterwards.
pub(in crate::policy::cache) struct Queue<Request, Answer>(
    Mutex<Vec<(Request, oneshot::Sender<Answer>)>>,
);

impl<Request, Answer> Default for Queue<Request, Answer> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Request, Answer> Queue<Request, Answer> {
    pub(in crate::policy::cache) async fn ask(&self, request: Request) -> Answer {
        let (sender, answer) = oneshot::channel();
        self.0.lock().push((request, sender));
        match answer.await {
            Ok(answer) => answer,
            // The driver has been dropped, and this is about to be.
            Err(_) => pending().await,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// The requests so far, without any that is no longer wanted when its turn comes.
    pub(super) fn take(
        &self,
    ) -> impl Iterator<Item = (Request, oneshot::Sender<Answer>)> + use<Request, Answer> {
        take(&mut *self.0.lock()).into_iter().filter(is_wanted)
    }
}

fn is_wanted<Request, Answer>((_, sender): &(Request, oneshot::Sender<Answer>)) -> bool {
    !sender.is_closed()
}
