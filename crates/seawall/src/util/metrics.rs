//! The families of series that the policies report. `docs/metrics.md` lists them.

use seawall_core::telemetry::Metric;

pub(crate) const SHADOWED: Metric = Metric::new(
    "seawall_shadow_rejected_total",
    "Calls that a limiter in shadow would have refused.",
);
pub(crate) const CIRCUITS: Metric = Metric::new("seawall_circuits", "Circuits in each state.");
pub(crate) const IN_FLIGHT: Metric = Metric::new("seawall_in_flight", "Calls that hold a permit.");
pub(crate) const CACHE_LOOKUPS: Metric =
    Metric::new("seawall_cache_lookups_total", "Lookups, by how they were answered.");
pub(crate) const CACHE_LOAD_ERRORS: Metric =
    Metric::new("seawall_cache_load_errors_total", "Loads and refreshes that failed.");
pub(crate) const NOT_SHARED: Metric =
    Metric::new("seawall_not_shared_total", "Responses that were kept from other callers.");
pub(crate) const COALESCED: Metric =
    Metric::new("seawall_coalesced_total", "Callers given the result of another's call.");
pub(crate) const FALLBACKS: Metric =
    Metric::new("seawall_fallbacks_total", "Calls that a fallback answered.");
pub(crate) const RETRIES: Metric =
    Metric::new("seawall_retries_total", "Calls made again after a failure.");
pub(crate) const HEDGES: Metric =
    Metric::new("seawall_hedges_total", "Second calls made for slow ones.");
pub(crate) const OVER_BUDGET: Metric =
    Metric::new("seawall_over_budget_total", "Retries and hedges that the budget stopped.");
pub(crate) const ENDPOINTS: Metric =
    Metric::new("seawall_endpoints", "Endpoints, by the verdict of their health checks.");
#[cfg(feature = "redis")]
pub(crate) const REDIS_ERRORS: Metric =
    Metric::new("seawall_redis_errors_total", "Redis commands that failed or were not sent.");
#[cfg(feature = "redis")]
pub(crate) const REDIS_LATENCY: Metric =
    Metric::new("seawall_redis_command_seconds", "How long Redis commands took.");
#[cfg(feature = "chaos")]
pub(crate) const CHAOS: Metric = Metric::new("seawall_chaos_total", "Faults that were injected.");
