//! A statistics counter that threads do not fight over.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use crossbeam_utils::CachePadded;
use seawall_core::telemetry::{self, Labels, Metric};

const SHARDS: usize = 8;

/// Each thread counts in a shard, which has a cache line of its own.
#[derive(Debug, Default)]
pub(crate) struct Counter {
    shards: [CachePadded<AtomicU64>; SHARDS],
    metric: Option<telemetry::Counter>,
}

impl Counter {
    /// One that is also a metric.
    pub(crate) fn reported(metric: Metric, layer: &Arc<str>, labels: Labels<'_>) -> Self {
        Self { metric: Some(telemetry::Counter::new(metric, layer, labels)), ..Self::default() }
    }

    #[inline]
    pub(crate) fn increment(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.shards[SHARD.with(|shard| *shard)].fetch_add(1, Relaxed);
        if let Some(metric) = &self.metric {
            metric.increment();
        }
    }

    pub(crate) fn get(&self) -> u64 {
        self.shards.iter().map(|shard| shard.load(Relaxed)).sum()
    }
}
