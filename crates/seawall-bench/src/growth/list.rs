//! The cases. A name says what one operation is, and then what the size counts.

use futures_util::future::LocalBoxFuture;

use super::{balance, cache, guards, http_cache, limit, stack, timing::Timed};

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) usual_size: u32,
    pub(super) time: Box<dyn Fn(u32) -> LocalBoxFuture<'static, Timed> + Sync>,
}

fn case<F>(name: &'static str, usual_size: u32, time: fn(u32) -> F) -> Case
where
    F: Future<Output = Timed> + 'static,
{
    Case { name, usual_size, time: Box::new(move |size| Box::pin(time(size))) }
}

pub(super) fn cases() -> Vec<Case> {
    vec![
        case("Cache lookup, by keys", 100_000, cache::lookup),
        case("Cache miss with a scoped loader, by entries", 10_000, cache::scoped_miss),
        case("Cache hit, by tags on the entry", 10, cache::tagged_hit),
        case("Cache miss, by tags on the entry", 10, cache::tagged_miss),
        case("Cache `invalidate_tag`, by entries with the tag", 1_000, cache::invalidate_tag),
        case("Cache load's end, by tags invalidated meanwhile", 400, cache::end_of_load),
        case("Cache batch of hits, by keys", 100, cache::batch_of_hits),
        case("Cache batch of misses, by keys", 100, cache::batch_of_misses),
        case("Coalescer waiter, by waiters", 1_000, cache::coalesced),
        case("HTTP cache hit, by variants of the URL", 25, http_cache::variant_hit),
        case("HTTP cache store, by variants of the URL", 25, http_cache::variant_store),
        case("HTTP cache hit, by request headers", 14, http_cache::hit_with_headers),
        case("HTTP cache miss, by KiB of body", 40, http_cache::miss),
        case("gRPC cache hit, by KiB of request", 1, http_cache::grpc_hit),
        case("HTTP coalescer waiter, by waiters", 1_000, http_cache::coalesced),
        case("Balancer failed call, by endpoints", 100, balance::failed),
        case("Balancer retried call, by endpoints", 100, balance::retried),
        case("Balancer hashed call with a new key, by endpoints", 100, balance::hashed),
        case("Balancer `insert`, by endpoints", 100, balance::insert),
        case("Balancer `over`, by endpoints", 100, balance::build),
        case("Balancer least loaded, 90% ejected, by endpoints", 100, balance::least_loaded_of_few),
        case("Balancer round robin, 90% ejected, by endpoints", 100, balance::round_robin_of_few),
        case("Balancer hashed, 90% ejected, by endpoints", 100, balance::hashed_of_few),
        case("Limiter call, by keys", 100_000, limit::admitted),
        case("Limiter refusal, by keys", 10_000, limit::refused),
        case("Limiter call, by calls in a sliding window", 1_000, limit::sliding_window),
        case("Limiter call, by plans", 100, limit::plans),
        case("Breaker call, by keys", 800, guards::keyed_breaker),
        case("Breaker call, by keys up to `max_keys`", 1_000, guards::keyed_breaker),
        case("HTTP breaker call, by failing routes", 20, guards::failing_routes),
        case("Bulkhead call, by keys", 1_000, guards::keyed_bulkhead),
        case("Bulkhead waiter, by waiters", 1_000, guards::queue),
        case("Default bulkhead waiter that leaves, by callers", 1_000, guards::default_queue),
        case("Throttle call, by paths that shed", 1_000, guards::shedding_paths),
        case("Throttle refusal, by paused credentials", 300, guards::paused_credentials),
        case("Key filter call, by keys", 100_000, guards::key_filter),
        case("Hedged call, by calls in flight", 10_000, stack::hedged),
        case("HTTP retry, by KiB of body replayed", 40, stack::replayed),
        case("Breaker `run`, by calls in flight", 100, stack::breaker_run),
        case("Client stack `run`, by calls in flight", 100, stack::client_run),
        case("Client stack `run_with`, by keys", 1_000, stack::client_run_with),
        case("Client stack in reqwest, by hosts", 100, stack::reqwest_call),
        case("Routed call, by routes in code", 1_000, stack::routed),
        case("Config call, by routes", 20, stack::config_call),
        case("Config build, by routes", 20, stack::config_build),
        case("Config reload, by routes", 20, stack::config_reload),
    ]
}
