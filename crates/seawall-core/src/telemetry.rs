//! What layers tell the `metrics` facade. Without the `metrics` feature, all of it compiles away.
//!
//! A series is labelled by its layer's name and by words fixed in the code, never by a key.

use std::{sync::Arc, time::Duration};

use crate::Rejection;

/// The name and meaning of a family of series.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub struct Metric {
    name: &'static str,
    help: &'static str,
}

impl Metric {
    /// A family with this name, and this sentence to say what it counts.
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }
}

pub(crate) const ADMITTED: Metric = Metric::new("seawall_admitted_total", "Calls let through.");
pub(crate) const REJECTED: Metric =
    Metric::new("seawall_rejected_total", "Calls refused or given up on.");
pub(crate) const QUEUED: Metric = Metric::new("seawall_queued", "Calls that wait for a decision.");
pub(crate) const QUEUE_WAIT: Metric =
    Metric::new("seawall_queue_wait_seconds", "How long calls waited for a decision.");

/// A series' labels other than `layer`.
pub type Labels<'a> = &'a [(&'static str, &'static str)];

/// Defines a handle on one series, which is registered once so that updating it needs no lookup.
macro_rules! series {
    ($(#[$doc:meta])* $handle:ident, $register:ident, $describe:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $handle(#[cfg(feature = "metrics")] metrics::$handle);

        impl $handle {
            /// Registers the series with the recorder that is installed now, if there is one.
            #[cfg(feature = "metrics")]
            pub fn new(metric: Metric, layer: &Arc<str>, labels: Labels<'_>) -> Self {
                let layer = metrics::Label::new("layer", layer.clone());
                let labels: Vec<_> = [layer].into_iter().chain(labels.iter().map(Into::into)).collect();
                metrics::$describe!(metric.name, metric.help);
                Self(metrics::$register!(metric.name, labels))
            }

            /// Does nothing.
            #[cfg(not(feature = "metrics"))]
            pub fn new(_: Metric, _layer: &Arc<str>, _: Labels<'_>) -> Self {
                Self()
            }
        }
    };
}

series!(
    /// A count that only rises.
    Counter, counter, describe_counter
);
series!(
    /// A count that rises and falls. Layers of one name add up, so it is never set.
    Gauge, gauge, describe_gauge
);
series!(
    /// A distribution of times.
    Histogram, histogram, describe_histogram
);

impl Counter {
    /// Adds one.
    #[inline]
    pub fn increment(&self) {
        #[cfg(feature = "metrics")]
        self.0.increment(1);
    }
}

impl Gauge {
    /// Adds one.
    #[inline]
    pub fn increment(&self) {
        #[cfg(feature = "metrics")]
        self.0.increment(1);
    }

    /// Takes one away.
    #[inline]
    pub fn decrement(&self) {
        #[cfg(feature = "metrics")]
        self.0.decrement(1);
    }

    /// Adds one until the result is dropped.
    pub fn enter(self) -> Presence {
        self.increment();
        Presence(self)
    }
}

impl Histogram {
    /// Adds a sample.
    pub fn record(&self, _time: Duration) {
        #[cfg(feature = "metrics")]
        self.0.record(_time);
    }
}

/// Counts for one in a gauge until it is dropped.
#[derive(Debug)]
pub struct Presence(Gauge);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.decrement();
    }
}

/// The series of one family that differ in `cause`, each registered when it is first counted.
#[derive(Debug)]
pub struct ByCause {
    metric: Metric,
    layer: Arc<str>,
    seen: arc_swap::ArcSwap<Vec<(&'static str, Counter)>>,
}

impl ByCause {
    /// Registers nothing yet.
    pub fn new(metric: Metric, layer: &Arc<str>) -> Self {
        Self { metric, layer: layer.clone(), seen: Default::default() }
    }

    /// Adds one.
    pub fn increment(&self, cause: &'static str) {
        if cfg!(not(feature = "metrics")) {
            return;
        }
        if let Some((_, counter)) = self.seen.load().iter().find(|(seen, _)| *seen == cause) {
            return counter.increment();
        }
        let counter = Counter::new(self.metric, &self.layer, &[("cause", cause)]);
        counter.increment();
        self.seen.rcu(|seen| [&seen[..], &[(cause, counter.clone())]].concat());
    }
}

/// One layer's rejections.
#[derive(Debug)]
pub struct Rejections(ByCause);

impl Rejections {
    /// Registers nothing yet.
    pub fn new(layer: &Arc<str>) -> Self {
        Self(ByCause::new(REJECTED, layer))
    }

    /// Adds one.
    pub fn count(&self, why: &Rejection) {
        self.0.increment(why.as_str());
    }
}
