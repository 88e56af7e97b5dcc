//! The cases of a balancer, beside tower's power of two choices over peak EWMA.

use std::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use seawall::balance::BalancerBuilder;
use tower::{
    BoxError, Service,
    balance::p2c::Balance,
    discover::ServiceList,
    load::{CompleteOnResponse, PeakEwmaDiscover},
};

use super::{
    contest::Contest,
    driver::{Expect, finish},
    plain::{contest, echo},
};

pub(super) fn over(builder: BalancerBuilder, endpoints: usize) -> Result<Contest, BoxError> {
    // The peer has no slow start.
    let builder = builder.slow_start(Duration::ZERO);
    let seawall = builder.over((0..endpoints).map(|at| (at.to_string(), echo::<BoxError>())))?;
    let peer = Unshared::new(move || {
        let list = ServiceList::new(vec![echo::<BoxError>(); endpoints]);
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
    });
    Ok(contest(seawall.service(), peer, Expect::Admitted))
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
