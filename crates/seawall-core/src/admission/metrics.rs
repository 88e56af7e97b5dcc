//! The metrics that every admission policy has.

use std::{future::pending, mem::replace, sync::Arc};

use tokio::time::Instant;
use tracing::Instrument;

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
    pub rejected: Arc<Rejections>,
    queued: Gauge,
    wait: Histogram,
}

impl AdmissionMetrics {
    /// Registers the series.
    pub fn new(layer: &Arc<str>, causes: &'static [&'static str]) -> Arc<Self> {
        Arc::new(Self {
            admitted: Counter::new(ADMITTED, layer, &[]),
            rejected: Arc::new(Rejections::new(layer, causes)),
            queued: Gauge::new(QUEUED, layer, &[]),
            wait: Histogram::new(QUEUE_WAIT, layer, &[]),
        })
    }

    /// Counts a decision, or if it is still to come, the wait and then the decision.
    #[inline]
    pub fn count<T: 'static>(self: &Arc<Self>, mut decision: Decision<T>) -> Decision<T> {
        match &mut decision {
            Decision::Admit(_) => self.admitted.increment(),
            Decision::Refuse(refusal) => refusal.by = Some(self.rejected.clone()),
            Decision::Wait(wait) => *wait = self.clone().follow(replace(wait, Box::pin(pending()))),
            Decision::Skip => {}
        }
        decision
    }

    /// Marks a refusal as this layer's. It is counted when its caller is told, for the route is known then.
    pub fn own(&self, refusal: impl Into<Refusal>) -> Refusal {
        Refusal { by: Some(self.rejected.clone()), ..refusal.into() }
    }

    #[cold]
    fn follow<T: 'static>(
        self: Arc<Self>,
        decision: BoxFuture<Result<T, Refusal>>,
    ) -> BoxFuture<Result<T, Refusal>> {
        let (queued, since) = (self.queued.clone().enter(), Instant::now());
        let span = tracing::debug_span!(
            target: "seawall",
            "wait",
            seawall.layer = &**self.rejected.layer(),
            "error.type" = tracing::field::Empty,
        );
        let wait = span.clone();
        let follow = async move {
            let decided = decision.await;
            drop(queued);
            self.wait.record(since.elapsed());
            match &decided {
                Ok(_) => self.admitted.increment(),
                Err(refusal) => _ = wait.record("error.type", refusal.why.as_str()),
            }
            decided.map_err(|refusal| self.own(refusal))
        };
        Box::pin(follow.instrument(span))
    }
}
