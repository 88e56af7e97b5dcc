//! The cases on a plain service, which answers a key with that key.

use std::{convert::identity, error::Error, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use seatbelt::{RecoveryInfo, ResilienceContext};
use seawall::prelude::*;
use tower::{
    BoxError, Service, ServiceBuilder, limit::ConcurrencyLimitLayer, service_fn,
    timeout::TimeoutLayer,
};
use tower_resilience::{
    bulkhead::BulkheadLayer, cache::CacheLayer, circuitbreaker::CircuitBreakerLayer,
    coalesce::CoalesceLayer, fallback::FallbackLayer, ratelimiter::RateLimiterLayer,
    retry::RetryLayer, timelimiter::TimeLimiterLayer,
};

use super::{
    contest::Contest,
    driver::{Answer, Expect, KEYS, Question, caller},
    origin::Origin,
};

pub(super) const CALLS_PER_SECOND: u32 = 1_000_000_000;
const MAX_CONCURRENT: u16 = 64;
const TIMEOUT: Duration = Duration::from_secs(30);
/// seawall's default, given to the peer so that both check for expiry.
pub(super) const TTL: Duration = Duration::from_secs(60);
const NO_KEY: u32 = u32::MAX;

/// For the peers that need to clone errors.
type SharedError = Arc<dyn Error + Send + Sync>;

impl Question for u32 {
    #[inline]
    fn about(key: u32) -> Self {
        key
    }
}

impl Answer for u32 {
    #[inline]
    fn checks_out_for(self, key: u32) -> bool {
        self == key
    }
}

pub(super) fn echo<E>() -> Origin<impl Fn(u32) -> u32 + Clone, E> {
    Origin::new(identity)
}

pub(super) fn contest(
    seawall: impl Service<u32, Response = u32> + Clone + Send + 'static,
    peer: impl Service<u32, Response = u32> + Clone + Send + 'static,
    expect: Expect,
) -> Contest {
    Contest { seawall: caller(seawall), peer: caller(peer), expect }
}

pub(crate) fn breaker() -> Result<Contest, BoxError> {
    let seawall = Breaker::builder().build()?.layer(echo::<BoxError>());
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let peer = seatbelt::breaker::Breaker::layer("breaker", &context)
        .recovery_with(|result: &Result<u32, BoxError>, _| match result {
            Ok(_) => RecoveryInfo::never(),
            Err(_) => RecoveryInfo::retry(),
        })
        .rejected_input_error(|_: u32, _| BoxError::from("circuit open"))
        .layer(echo::<BoxError>());
    Ok(contest(seawall, peer, Expect::Admitted))
}

pub(crate) fn limiter() -> Result<Contest, BoxError> {
    let seawall = RateLimit::per_second(CALLS_PER_SECOND).build()?.layer(echo::<BoxError>());
    Ok(contest(seawall, peer_limiter()?.layer(echo::<BoxError>()), Expect::Admitted))
}

/// A fixed window, which is the peer's default. Like seawall's, it refuses at once.
fn peer_limiter() -> Result<RateLimiterLayer, BoxError> {
    let builder = RateLimiterLayer::builder().limit_for_period(CALLS_PER_SECOND as usize);
    Ok(builder.timeout_duration(Duration::ZERO).build()?)
}

pub(crate) fn bulkhead() -> Result<Contest, BoxError> {
    let seawall =
        Bulkhead::max_concurrent(MAX_CONCURRENT.into()).build()?.layer(echo::<BoxError>());
    let peer = ConcurrencyLimitLayer::new(MAX_CONCURRENT.into()).layer(echo::<BoxError>());
    Ok(contest(seawall, peer, Expect::Admitted))
}

pub(crate) fn timeout() -> Result<Contest, BoxError> {
    let seawall = Timeout::after(TIMEOUT).build()?.layer(echo::<BoxError>());
    let peer = TimeoutLayer::new(TIMEOUT).layer(echo::<BoxError>());
    Ok(contest(seawall, peer, Expect::Admitted))
}

pub(crate) fn fallback() -> Result<Contest, BoxError> {
    let seawall = Fallback::value(NO_KEY).build()?.layer(echo::<BoxError>());
    let peer = FallbackLayer::<u32, u32, SharedError>::value(NO_KEY).layer(echo::<SharedError>());
    Ok(contest(seawall, peer, Expect::Admitted))
}

pub(crate) fn retry() -> Result<Contest, BoxError> {
    let seawall = Retry::builder().safe_if(|_: &u32| true).build()?.layer(echo::<BoxError>());
    let peer = RetryLayer::<u32, u32, SharedError>::builder().build().layer(echo::<SharedError>());
    Ok(contest(seawall, peer, Expect::Admitted))
}

pub(crate) fn retry_by_run() -> Result<Contest, BoxError> {
    // Leaked, so that a call borrows the policy, as it does in an application.
    let retry: &Retry = Box::leak(Box::new(Retry::builder().build()?));
    let attempt = |key| echo::<BoxError>().call(key);
    let seawall = service_fn(move |key| retry.run(async move || attempt(key).await));
    let peer = service_fn(move |key| (move || attempt(key)).retry(ExponentialBuilder::default()));
    Ok(contest(seawall, peer, Expect::Admitted))
}

pub(crate) fn coalesce() -> Result<Contest, BoxError> {
    let seawall = Coalesce::by_key(|key: &u32| *key).build()?.layer(echo::<BoxError>());
    let peer = CoalesceLayer::new(|key: &u32| *key).layer(echo::<SharedError>());
    Ok(contest(seawall, peer, Expect::AdmittedAlone))
}

pub(crate) fn cache_hit() -> Result<Contest, BoxError> {
    let cache = Cache::<u32, u32>::builder().build()?;
    let seawall = cache.by_key(|key: &u32| *key).layer(echo::<BoxError>());
    let peer = CacheLayer::builder()
        .max_size(2 * KEYS as usize)
        .ttl(TTL)
        .key_extractor(|key: &u32| *key)
        .build()?
        .layer(echo::<BoxError>());
    Ok(contest(seawall, peer, Expect::Hit))
}

pub(crate) fn stack() -> Result<Contest, BoxError> {
    let seawall = Stack::<u32>::builder()
        .client_limit(RateLimit::per_second(CALLS_PER_SECOND))
        .breaker(Breaker::builder())
        .timeout(TIMEOUT)
        .bulkhead(Bulkhead::max_concurrent(MAX_CONCURRENT.into()))
        .build()?
        .layer(echo::<BoxError>());
    let bulkhead = BulkheadLayer::builder().max_concurrent_calls(MAX_CONCURRENT.into());
    let peer = ServiceBuilder::new()
        .layer(peer_limiter()?)
        .layer(CircuitBreakerLayer::builder().build()?)
        .layer(TimeLimiterLayer::builder().timeout_duration(TIMEOUT).build())
        .layer(bulkhead.reject_when_full().build()?)
        .service(echo::<BoxError>());
    Ok(contest(seawall, peer, Expect::Admitted))
}
