//! The metrics that every gate has.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Admission, Refusal};
use crate::{
    BoxFuture,
    telemetry::{ADMITTED, Counter, Gauge, Histogram, QUEUE_WAIT, QUEUED, Rejections},
};

#[derive(Debug)]
pub(crate) struct Tally {
    pub(crate) admitted: Counter,
    pub(crate) rejected: Rejections,
    queued: Gauge,
    wait: Histogram,
}

impl Tally {
    pub(crate) fn new(layer: &Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            admitted: Counter::new(ADMITTED, layer, &[]),
            rejected: Rejections::new(layer),
            queued: Gauge::new(QUEUED, layer, &[]),
            wait: Histogram::new(QUEUE_WAIT, layer, &[]),
        })
    }

    #[inline]
    pub(crate) fn count<T: 'static>(self: &Arc<Self>, admission: Admission<T>) -> Admission<T> {
        match admission {
            Admission::Now(_) => self.admitted.increment(),
            Admission::Refused(ref refusal) => self.rejected.count(&refusal.why),
            Admission::Later(decision) if cfg!(feature = "metrics") => {
                return Admission::Later(self.clone().follow(decision));
            }
            Admission::Later(_) => {}
        }
        admission
    }

    fn follow<T: 'static>(
        self: Arc<Self>,
        decision: BoxFuture<Result<T, Refusal>>,
    ) -> BoxFuture<Result<T, Refusal>> {
        let (queued, since) = (self.queued.clone().enter(), Instant::now());
        Box::pin(async move {
            let decided = decision.await;
            drop(queued);
            self.wait.record(since.elapsed());
            match &decided {
                Ok(_) => self.admitted.increment(),
                Err(refusal) => self.rejected.count(&refusal.why),
            }
            decided
        })
    }
}
