//! A statistics counter that threads do not fight over.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use crate::telemetry::{self, Labels, Metric};

const STRIPES: usize = 8;

/// Each thread adds to a stripe on a cache line of its own.
#[derive(Debug, Default)]
pub(crate) struct Counter([Stripe; STRIPES], Option<telemetry::Counter>);

#[derive(Debug, Default)]
#[repr(align(64))]
struct Stripe(AtomicU64);

impl Counter {
    /// One that is also a metric.
    pub(crate) fn reported(metric: Metric, layer: &Arc<str>, labels: Labels<'_>) -> Self {
        Self(Default::default(), Some(telemetry::Counter::new(metric, layer, labels)))
    }

    #[inline]
    pub(crate) fn increment(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        self.0[STRIPE.with(|stripe| *stripe)].0.fetch_add(1, Relaxed);
        if let Some(metric) = &self.1 {
            metric.increment();
        }
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.0.load(Relaxed)).sum()
    }
}
