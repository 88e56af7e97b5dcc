use std::collections::HashSet;

use seawall::prelude::*;
use seawall_testkit::{ms, redis::RedisServer};
use serde_json::{Value, json};

use super::{
    fleet::{INSTANCES, Key, Outcome, Sample},
    frozen, limiter,
    report::Report,
    server::charging_exactly,
};

const COLD: Key = Key::Cold(0);

fn sample(key: Key, due: u64, ended: u64, outcome: Outcome) -> Sample {
    Sample { key, due: ms(due), ended: ms(ended), outcome }
}

fn json_of(report: &dyn Report) -> Value {
    serde_json::from_str(&report.json()).unwrap()
}

#[test]
fn no_instance_is_asked_for_a_cold_key_twice() {
    for instance in 0..INSTANCES {
        let mut seen = HashSet::new();
        for round in 0..1000 {
            if let Key::Cold(number) = Key::for_round(round, instance) {
                assert!(seen.insert(number));
            }
        }
    }
}

#[test]
fn latency_is_of_requests_that_met_the_freeze_and_only_a_cold_key_shows_sharing() {
    let samples = [
        sample(COLD, 0, 900, Outcome::LoadedElsewhere),
        sample(COLD, 990, 1500, Outcome::LoadedHere),
        sample(COLD, 1600, 1603, Outcome::LoadedHere),
        sample(Key::Hot(0), 1700, 1701, Outcome::LoadedHere),
        sample(Key::Hot(0), 2100, 2101, Outcome::LoadedElsewhere),
        sample(COLD, 2200, 7200, Outcome::Failed),
        sample(COLD, 2300, 2301, Outcome::LoadedHere),
        sample(COLD, 2400, 2402, Outcome::LoadedElsewhere),
    ];
    let expected = json!({
        "case": "frozen", "frozen_ms": 1000.0, "requests": 8, "local_miss_share": 0.75,
        "failed": 1, "median_ms": 3.0, "worst_ms": 510.0, "sharing_after_ms": 402.0,
    });
    assert_eq!(json_of(&frozen::Figures::of(&samples, ms(1000)..ms(2000)).unwrap()), expected);

    let unshared = frozen::Figures::of(&samples[..7], ms(1000)..ms(2000)).unwrap();
    assert_eq!(json_of(&unshared)["sharing_after_ms"], Value::Null);
    assert!(unshared.table().contains("not seen  target under 10s, missed"));
}

#[test]
fn instances_that_never_shared_fail_the_benchmark() {
    let samples = [sample(COLD, 0, 1, Outcome::LoadedHere)];
    let error = frozen::Figures::of(&samples, ms(1000)..ms(2000)).unwrap_err();
    assert_eq!(error.to_string(), "the instances shared nothing before the freeze");
}

#[tokio::test]
async fn a_call_that_redis_did_not_decide_fails_the_benchmark() {
    let (server, local) = (RedisServer::start().await, RateLimit::per_second(9).build().unwrap());
    let error = charging_exactly(&server, 3, limiter::call_in_turn(local, 3)).await.unwrap_err();
    assert_eq!(error.to_string(), "Redis ran get 0 times, not 3");
}

#[test]
fn the_limiters_figures_are_a_json_object() {
    let expected = json!({
        "case": "limiter", "callers": 64, "seawall_per_second": 30,
        "redis_benchmark_per_second": 40, "ratio": 0.75,
    });
    assert_eq!(json_of(&limiter::Figures { seawall: 30, redis_benchmark: 40 }), expected);
}
