//! A statistics counter that threads do not fight over.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    stripe::{OwnLine, Stripes},
    telemetry::{self, Labels, Metric},
};

#[derive(Debug, Default)]
pub(crate) struct Counter(Stripes<OwnLine<AtomicU64>>, Option<telemetry::Counter>);

impl Counter {
    /// One that is also a metric.
    pub(crate) fn reported(metric: Metric, layer: &Arc<str>, labels: Labels<'_>) -> Self {
        Self(Default::default(), Some(telemetry::Counter::new(metric, layer, labels)))
    }

    #[inline]
    pub(crate) fn increment(&self) {
        self.0.local().0.fetch_add(1, Relaxed);
        if let Some(metric) = &self.1 {
            metric.increment();
        }
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.all().iter().map(|stripe| stripe.0.load(Relaxed)).sum()
    }
}
