//! The metrics that every admission policy has.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Decision, Refusal};
use crate::{
    BoxFuture,
    telemetry::{ADMITTED, Counter, Gauge, Histogram, QUEUE_WAIT, QUEUED, Rejections},
};

/// One layer's counts of the calls that it has admitted, queued and refused.
#[derive(Debug)]
pub struct AdmissionMetrics {
    /// The calls let through.
    pub admitted: Counter,
    /// The calls refused.
    pub rejected: Rejections,
    queued: Gauge,
    wait: Histogram,
}

impl AdmissionMetrics {
    /// Registers the series.
    pub fn new(layer: &Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            admitted: Counter::new(ADMITTED, layer, &[]),
            rejected: Rejections::new(layer),
            queued: Gauge::new(QUEUED, layer, &[]),
            wait: Histogram::new(QUEUE_WAIT, layer, &[]),
        })
    }

    /// Counts a decision, or if it is still to come, the wait and then the decision.
    #[inline]
    pub fn count<T: 'static>(self: &Arc<Self>, decision: Decision<T>) -> Decision<T> {
        match decision {
            Decision::Admit(_) => self.admitted.increment(),
            Decision::Refuse(ref refusal) => self.rejected.count(&refusal.why),
            Decision::Wait(decision) if cfg!(feature = "metrics") => {
                return Decision::Wait(self.clone().follow(decision));
            }
            Decision::Wait(_) | Decision::Skip => {}
        }
        decision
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
