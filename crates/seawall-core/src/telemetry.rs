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

macro_rules! catalogue {
    ($($constant:ident = $name:literal, $help:literal;)*) => {
        $(#[doc = $help] pub const $constant: Metric = Metric { name: $name, help: $help };)*
    };
}

catalogue! {
    ADMITTED = "seawall_admitted_total", "Calls let through.";
    REJECTED = "seawall_rejected_total", "Calls refused or given up on.";
    SHADOWED = "seawall_shadow_rejected_total", "Calls that a limiter in shadow would have refused.";
    CIRCUITS = "seawall_circuits", "Circuits in each state.";
    IN_FLIGHT = "seawall_in_flight", "Calls that hold a permit.";
    QUEUED = "seawall_queued", "Calls that wait for a decision.";
    QUEUE_WAIT = "seawall_queue_wait_seconds", "How long calls waited for a decision.";
    CACHE_LOOKUPS = "seawall_cache_lookups_total", "Lookups, by how they were answered.";
    COALESCED = "seawall_coalesced_total", "Callers given the result of another's call.";
    FALLBACKS = "seawall_fallbacks_total", "Calls that a fallback answered.";
    RETRIES = "seawall_retries_total", "Calls made again after a failure.";
    HEDGES = "seawall_hedges_total", "Second calls made for slow ones.";
    OVER_BUDGET = "seawall_over_budget_total", "Retries and hedges that the budget stopped.";
    ENDPOINTS = "seawall_endpoints", "Endpoints, by the verdict of their health checks.";
    REDIS_ERRORS = "seawall_redis_errors_total", "Redis commands that failed or were not sent.";
    REDIS_LATENCY = "seawall_redis_command_seconds", "How long Redis commands took.";
}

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
    #[inline]
    pub(crate) fn increment(&self) {
        #[cfg(feature = "metrics")]
        self.0.increment(1);
    }

    #[inline]
    pub(crate) fn decrement(&self) {
        #[cfg(feature = "metrics")]
        self.0.decrement(1);
    }

    pub(crate) fn enter(self) -> Presence {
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
pub(crate) struct Presence(Gauge);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.decrement();
    }
}

/// The series of one family that differ in `cause`, each registered when it is first counted.
#[derive(Debug)]
pub(crate) struct ByCause {
    metric: Metric,
    layer: Arc<str>,
    seen: arc_swap::ArcSwap<Vec<(&'static str, Counter)>>,
}

impl ByCause {
    pub(crate) fn new(metric: Metric, layer: &Arc<str>) -> Self {
        Self { metric, layer: layer.clone(), seen: Default::default() }
    }

    pub(crate) fn increment(&self, cause: &'static str) {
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
pub(crate) struct Rejections(ByCause);

impl Rejections {
    pub(crate) fn new(layer: &Arc<str>) -> Self {
        Self(ByCause::new(REJECTED, layer))
    }

    pub(crate) fn count(&self, why: &Rejection) {
        self.0.increment(match why {
            Rejection::RateLimited { .. } => "rate_limited",
            Rejection::Overloaded => "overloaded",
            Rejection::CircuitOpen { .. } => "circuit_open",
            Rejection::TimedOut => "timed_out",
            Rejection::DeadlineExceeded => "deadline_exceeded",
            Rejection::UploadStalled => "upload_stalled",
            Rejection::UploadBroken => "upload_broken",
            Rejection::KnownAbsent => "known_absent",
            Rejection::Denied => "denied",
            Rejection::NoEndpoint => "no_endpoint",
            Rejection::Unreachable(_) => "unreachable",
            Rejection::Unsendable(_) => "unsendable",
            Rejection::OutsideBasePath => "outside_base_path",
            Rejection::SharedCallFailed(_) => "shared_call_failed",
        });
    }
}
