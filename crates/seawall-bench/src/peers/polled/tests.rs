use seawall::prelude::*;
use tower::{BoxError, ServiceExt, service_fn};

use super::{
    Contest, Figures,
    driver::{Caller, Expect, caller},
    plain::echo,
};

fn measure(seawall: Box<dyn Caller>, expect: Expect) -> Result<Figures, BoxError> {
    let peer = caller(echo::<BoxError>());
    super::measure(|| Ok(Contest { seawall, peer, expect }), 2, Some(1))
}

#[test]
fn a_refusal_fails_the_benchmark() {
    let limited = RateLimit::per_minute(1).build().unwrap().layer(echo::<BoxError>());
    let error = measure(caller(limited), Expect::Admitted).unwrap_err();
    assert_eq!(error.to_string(), "seawall: a call was refused or wrongly answered");
}

#[test]
fn an_answer_that_skips_the_origin_is_not_an_admitted_call() {
    let shortcut = service_fn(async |key: u32| Ok::<_, BoxError>(key));
    let error = measure(caller(shortcut), Expect::Admitted).unwrap_err();
    assert_eq!(error.to_string(), "seawall: 0 calls to the origin, not 1");
}

#[test]
fn a_miss_is_not_a_hit() {
    let error = measure(caller(echo::<BoxError>()), Expect::Hit).unwrap_err();
    assert_eq!(error.to_string(), "seawall: 1 calls to the origin, not 0");
}

#[test]
fn allocations_are_counted_for_each_call() {
    let boxing = echo::<BoxError>().map_future(Box::pin);
    assert_eq!(measure(caller(boxing), Expect::Admitted).unwrap().allocations, Some(1.0));
}
