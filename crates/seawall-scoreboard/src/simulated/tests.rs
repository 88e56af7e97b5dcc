//! The scoreboard can fail, and gives the same figures each time. `scripts/test` runs all of it.

use super::*;

fn score(name: &str, breaker: &str) -> String {
    score_with(name, "breaker = {}", breaker)
}

fn score_with(name: &str, default: &str, setting: &str) -> String {
    let scenarios = list::all();
    let scenario = scenarios.iter().find(|scenario| scenario.name == name).unwrap();
    let run = Run { scenario, scale: &SCALES[0], protocol: Protocol::Http, seed: 0 };
    Score::of(run, &DEFAULTS.replace(default, setting)).row().to_string()
}

#[test]
fn a_breaker_that_opens_too_readily_does_harm() {
    let score = score("half of writes fail", "breaker.consecutive_failures = 3");
    assert!(score.contains("worse than nothing"), "{score}");
}

#[test]
fn without_a_breaker_the_origin_is_not_spared() {
    let score = score("all fail", "");
    assert!(score.contains("origin not spared"), "{score}");
}

#[test]
fn without_a_context_tiers_multiply_retries_and_outlast_their_callers() {
    for (name, fault) in
        [("three tiers fail", "one call became"), ("three tiers hang", "work went on")]
    {
        let score = score_with(name, "send_context = {}", "");
        assert!(score.contains(fault), "{score}");
    }
}

#[test]
fn without_a_context_three_busy_tiers_still_recover_within_seconds() {
    let scenarios = list::all();
    let scenario = scenarios.iter().find(|scenario| scenario.name == "three tiers fail").unwrap();
    let run = Run { scenario, scale: &SCALES[1], protocol: Protocol::Http, seed: 1 };
    let [nothing, guarded, _] =
        Score::of(run, &DEFAULTS.replace("send_context = {}", "")).row().shares();
    let lost = SCALES[1].length.mul_f64((nothing - guarded).max(0.0));
    assert!(lost < seawall_testkit::secs(8), "the calls of {lost:?}");
}

#[test]
fn a_seed_decides_the_figures() {
    let run = || score("one is flaky", "breaker = {}");
    assert_eq!(run(), run());
}
