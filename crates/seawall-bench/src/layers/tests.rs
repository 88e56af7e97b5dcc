use std::time::Duration;

use clap::ValueEnum;
use seawall::prelude::*;
use serde_json::json;
use tower::{BoxError, ServiceExt, service_fn};

use super::{
    busy_runtime,
    case::Case,
    contest::{Contest, Figures, Schedule},
    driver::{Caller, Expect, caller},
    plain::echo,
    report::Row,
};

const ONE_PASS: Schedule = Schedule { rounds: 1, run_time: Duration::ZERO };

fn measure(side: Box<dyn Caller>, expect: Expect) -> Result<Figures, BoxError> {
    let runtime = busy_runtime()?;
    let _context = runtime.enter();
    let bare = || caller(echo::<BoxError>());
    Contest { seawall: side, peer: bare(), bare: bare(), expect }.measure(2, ONE_PASS)
}

#[test]
fn every_case_passes_its_checks() {
    let runtime = busy_runtime().unwrap();
    let _context = runtime.enter();
    for case in Case::value_variants() {
        let figures = case.contest().unwrap().measure(2, ONE_PASS);
        assert!(figures.is_ok(), "{case}: {figures:?}");
    }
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
    assert_eq!(measure(caller(boxing), Expect::Admitted).unwrap().allocations, 1.0);
}

#[test]
fn a_row_is_a_json_object() {
    let figures = Figures { seawall_ns: 12.34, peer_ns: 56.78, bare_ns: 1.0, allocations: 0.0001 };
    let line = Row { case: Case::CacheHit, threads: 2, figures }.json();
    let expected = json!({
        "case": "cache_hit", "threads": 2, "seawall_ns": 12.3,
        "peer": "tower-resilience", "peer_ns": 56.8, "allocs": 0.01,
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), expected);
}
