//! What layers tell the `metrics` facade. Without the `metrics` feature, all of it compiles away.
//!
//! A series is labelled by its layer's name, by words fixed in the code and by the routes that the
//! user has declared, never by a key.

mod rejections;
#[cfg(feature = "metrics")]
mod series;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::RwLock;

pub use self::rejections::Rejections;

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
pub type Labels<'a> = &'a [(&'static str, &'a str)];

/// Runs `work` with no series registered, for layers that are built only to check their settings.
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(feature = "metrics")]
    let _none = metrics::set_default_local_recorder(&metrics::NoopRecorder);
    work()
}

/// Defines a handle on one series, which is registered once so that updating it needs no lookup.
macro_rules! series {
    ($(#[$doc:meta])* $handle:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $handle(#[cfg(feature = "metrics")] Arc<series::Series<metrics::$handle>>);

        impl $handle {
            /// Registers the series, or if there is no recorder yet, does when it is first updated under one.
            #[cfg(feature = "metrics")]
            pub fn new(metric: Metric, layer: &Arc<str>, labels: Labels<'_>) -> Self {
                Self(Arc::new(series::Series::new(metric, layer, labels)))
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
    Counter
);
series!(
    /// A count that rises and falls. Layers of one name add up, so it is never set.
    Gauge
);
series!(
    /// A distribution of times.
    Histogram
);

impl Counter {
    /// Adds one.
    #[inline]
    pub fn increment(&self) {
        #[cfg(feature = "metrics")]
        self.0.update(1, |series| series.increment(1));
    }
}

impl Gauge {
    /// Adds one.
    #[inline]
    pub fn increment(&self) {
        #[cfg(feature = "metrics")]
        self.0.update(1, |series| series.increment(1));
    }

    /// Takes one away.
    #[inline]
    pub fn decrement(&self) {
        #[cfg(feature = "metrics")]
        self.0.update(-1, |gauge| gauge.decrement(1));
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
        self.0.update(0, |histogram| histogram.record(_time));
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

/// The series of one family that differ in `cause` and `route`.
#[derive(Debug)]
pub struct ByCause {
    metric: Metric,
    layer: Arc<str>,
    /// By route, which is empty for none.
    known: RwLock<HashMap<String, Vec<(&'static str, Counter)>>>,
}

impl ByCause {
    /// Registers nothing yet.
    pub fn new(metric: Metric, layer: &Arc<str>) -> Self {
        Self { metric, layer: layer.clone(), known: RwLock::default() }
    }

    /// Adds one.
    pub fn increment(&self, cause: &'static str) {
        self.with(cause, "", Counter::increment);
    }

    /// Registers the series if need be.
    fn with(&self, cause: &'static str, route: &str, update: impl FnOnce(&Counter)) {
        if cfg!(not(feature = "metrics")) {
            return;
        }
        let is_it = |(known, _): &&(&str, Counter)| *known == cause;
        if let Some((_, counter)) =
            self.known.read().get(route).and_then(|all| all.iter().find(is_it))
        {
            return update(counter);
        }
        let labels = [("cause", cause), ("route", route)];
        let counter =
            Counter::new(self.metric, &self.layer, &labels[..if route.is_empty() { 1 } else { 2 }]);
        update(&counter);
        self.known.write().entry(route.into()).or_default().push((cause, counter));
    }
}
