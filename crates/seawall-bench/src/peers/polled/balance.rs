//! The cases of a balancer, beside tower's power of two choices over peak EWMA.

use std::{
    future::poll_fn,
    num::NonZeroU32,
    task::{Context, Poll},
    time::Duration,
};

use seawall::{
    balance::{Balanced, EndpointState},
    prelude::*,
};
use tower::{
    BoxError, Service,
    balance::p2c::Balance,
    discover::ServiceList,
    load::{CompleteOnResponse, PeakEwmaDiscover},
};

use super::{
    contest::Contest,
    driver::{Caller, Expect, caller, finish},
    origin::PendingOnce,
    plain::echo,
};

/// Enough for every strategy to try each endpoint.
const CALLS_TO_EJECT: u32 = 1_000_000;
const MAX_WEIGHT: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Strategy {
    LeastLoaded,
    RoundRobin,
    Weighted,
    Hashed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    AllWell,
    TenthEjected,
}

impl Health {
    fn is_broken(self, endpoint: u32) -> bool {
        self == Self::TenthEjected && endpoint.is_multiple_of(10)
    }
}

pub(crate) fn over(strategy: Strategy, count: u32, health: Health) -> Result<Contest, BoxError> {
    let builder = match strategy {
        Strategy::LeastLoaded => Balancer::least_loaded(),
        Strategy::RoundRobin => Balancer::round_robin(),
        Strategy::Weighted => Balancer::weighted_round_robin(),
        Strategy::Hashed => Balancer::consistent_hash(),
    };
    // The peer has no slow start.
    let mut builder = builder.slow_start(Duration::ZERO);
    if health == Health::TenthEjected {
        // No probe may fall due while calls are timed, since it would fail.
        let long = Duration::from_hours(1);
        builder = builder
            .ejection(|breaker| breaker.consecutive_failures(1).open_for(long).max_open_for(long));
    }
    let seawall = match strategy {
        Strategy::Hashed => fill(builder.by_key(|key: &u32| *key).build()?, count, 1, health),
        Strategy::Weighted => fill(builder.build()?, count, MAX_WEIGHT, health),
        Strategy::LeastLoaded | Strategy::RoundRobin => fill(builder.build()?, count, 1, health),
    }?;
    // The peer cannot eject, so it is given only the endpoints that work.
    let working = (0..count).filter(|endpoint| !health.is_broken(*endpoint)).count();
    Ok(Contest { seawall, peer: peer(working), expect: Expect::Admitted })
}

/// No key comes twice, so the balancer gains nothing by remembering them.
pub(crate) fn new_keys() -> Result<Contest, BoxError> {
    Ok(Contest { expect: Expect::Miss, ..over(Strategy::Hashed, 1_000, Health::AllWell)? })
}

/// Adds the endpoints, and makes calls until those that are broken have been ejected.
fn fill<K>(
    balancer: Balancer<Endpoint, K>,
    count: u32,
    max_weight: u32,
    health: Health,
) -> Result<Box<dyn Caller>, BoxError>
where
    Balanced<Endpoint, K>: Service<u32, Response = u32> + Clone + Send + 'static,
{
    let mut broken = 0;
    for at in 0..count {
        let endpoint = Endpoint { is_broken: health.is_broken(at) };
        broken += usize::from(endpoint.is_broken);
        balancer.insert_weighted(
            at.to_string(),
            NonZeroU32::MIN.saturating_add(at % max_weight),
            endpoint,
        );
    }

    let service = balancer.service();
    let fails = |key: &u32| finish(service.clone().oneshot(*key)).is_err();
    (0..CALLS_TO_EJECT).filter(fails).take(broken).for_each(drop);
    let mut ejected = balancer.endpoints();
    ejected.retain(|endpoint| endpoint.state == EndpointState::Ejected);
    if ejected.len() != broken {
        return Err(format!("{} endpoints were ejected, not {broken}", ejected.len()).into());
    }
    Ok(caller(service))
}

#[derive(Clone, Copy)]
struct Endpoint {
    is_broken: bool,
}

impl Service<u32> for Endpoint {
    type Response = u32;
    type Error = BoxError;
    type Future = PendingOnce<Result<u32, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, key: u32) -> Self::Future {
        if self.is_broken { PendingOnce::new(Err("broken".into())) } else { echo().call(key) }
    }
}

fn peer(endpoints: usize) -> Box<dyn Caller> {
    caller(Unshared::new(move || {
        let list = ServiceList::new(vec![Endpoint { is_broken: false }; endpoints]);
        let (first_guess, decay) = (Duration::from_millis(1), Duration::from_secs(5));
        let mut peer = Balance::new(PeakEwmaDiscover::new::<u32>(
            list,
            first_guess,
            decay,
            CompleteOnResponse::default(),
        ));
        // This takes the endpoints in, which must not be timed.
        _ = finish(poll_fn(|cx| peer.poll_ready(cx)));
        peer
    }))
}

/// tower's balancer cannot be cloned, so each thread has one of its own, which flatters it.
struct Unshared<F, S>(F, S);

impl<F: Fn() -> S, S> Unshared<F, S> {
    fn new(make: F) -> Self {
        let service = make();
        Self(make, service)
    }
}

impl<F: Fn() -> S + Clone, S> Clone for Unshared<F, S> {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl<F, S: Service<u32>> Service<u32> for Unshared<F, S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.1.poll_ready(cx)
    }

    fn call(&mut self, key: u32) -> S::Future {
        self.1.call(key)
    }
}
