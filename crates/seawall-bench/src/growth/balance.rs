//! The cases of a balancer.

use std::{
    future::{Ready, ready},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use seawall::{
    ConfigError,
    balance::{Balanced, BalancerBuilder, EndpointState},
    prelude::*,
};
use seawall_testkit::call;
use tower::{BoxError, Service, service_fn, util::ServiceFn};

use super::timing::{Timed, check, time_each};

/// Enough for every strategy to try each endpoint.
const CALLS_TO_EJECT: u32 = 20_000;

type Answer = fn(u32) -> Ready<Result<u32, BoxError>>;
type Endpoint = ServiceFn<Answer>;

const WORKS: Answer = |key| ready(Ok(key));
const FAILS: Answer = |_| ready(Err("broken".into()));
const FAILS_EVERY_OTHER_CALL: Answer = |key| {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    if HAS_FAILED.fetch_not(Relaxed) { WORKS(key) } else { FAILS(key) }
};

fn named(count: u32, answer: impl Fn(u32) -> Answer) -> impl Iterator<Item = (String, Endpoint)> {
    (0..count).map(move |index| (index.to_string(), service_fn(answer(index))))
}

/// A balancer spends most of its life with every endpoint warm.
fn warm(builder: BalancerBuilder) -> BalancerBuilder {
    builder.slow_start(Duration::ZERO)
}

/// One failure ejects an endpoint for good, since a probe would fail while calls are timed.
fn strict(builder: BalancerBuilder) -> BalancerBuilder {
    let long = Duration::from_hours(1);
    warm(builder).ejection(|it| it.consecutive_failures(1).open_for(long).max_open_for(long))
}

fn least_loaded(endpoints: u32, answer: Answer) -> Result<Balancer<Endpoint>, ConfigError> {
    warm(Balancer::least_loaded()).over(named(endpoints, |_| answer))
}

fn mostly_broken(endpoints: u32) -> impl Iterator<Item = (String, Endpoint)> {
    named(endpoints, |index| if index.is_multiple_of(10) { WORKS } else { FAILS })
}

pub(super) async fn failed(endpoints: u32) -> Timed {
    let service = least_loaded(endpoints, FAILS)?.service();
    time_each(async |key| call(&service, key).await.is_err()).await
}

pub(super) async fn retried(endpoints: u32) -> Timed {
    let balancer = least_loaded(endpoints, FAILS_EVERY_OTHER_CALL)?;
    let retry = Retry::builder().budget(None).safe_if(|_: &u32| true).build()?;
    let service = retry.layer(balancer.service());
    time_each(async |key| {
        call(&service, key).await.is_ok() && retry.handle().extra_calls() == u64::from(key) + 1
    })
    .await
}

pub(super) async fn hashed(endpoints: u32) -> Timed {
    let builder = warm(Balancer::consistent_hash()).by_key(|key: &u32| *key);
    let service = builder.over(named(endpoints, |_| WORKS))?.service();
    time_each(async |key| call(&service, key).await.is_ok()).await
}

/// The new endpoint replaces the last one that was added, so that their number stays the same.
pub(super) async fn insert(endpoints: u32) -> Timed {
    let balancer = least_loaded(endpoints - 1, WORKS)?;
    let time = time_each(async |_| {
        balancer.insert("new", service_fn(WORKS));
        true
    });
    let time = time.await;
    check(balancer.endpoints().len() == endpoints as usize).and(time)
}

pub(super) async fn build(endpoints: u32) -> Timed {
    time_each(async |_| least_loaded(endpoints, WORKS).is_ok()).await
}

pub(super) async fn least_loaded_of_few(endpoints: u32) -> Timed {
    time_survivors(strict(Balancer::least_loaded()).over(mostly_broken(endpoints))?).await
}

pub(super) async fn round_robin_of_few(endpoints: u32) -> Timed {
    time_survivors(strict(Balancer::round_robin()).over(mostly_broken(endpoints))?).await
}

pub(super) async fn hashed_of_few(endpoints: u32) -> Timed {
    time_survivors(
        strict(Balancer::consistent_hash())
            .by_key(|key: &u32| *key)
            .over(mostly_broken(endpoints))?,
    )
    .await
}

async fn time_survivors<K>(balancer: Balancer<Endpoint, K>) -> Timed
where
    Balanced<Endpoint, K>: Service<u32> + Clone,
{
    let (service, broken) = (balancer.service(), balancer.endpoints().len() / 10 * 9);
    for key in 0..CALLS_TO_EJECT {
        _ = call(&service, key).await;
    }
    let states = balancer.endpoints().into_iter().map(|endpoint| endpoint.state);
    check(states.filter(|state| *state == EndpointState::Ejected).count() == broken)?;
    time_each(async |key| call(&service, CALLS_TO_EJECT + key).await.is_ok()).await
}
