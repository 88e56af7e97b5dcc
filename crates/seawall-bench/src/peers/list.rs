//! The cases, with their peers and goals.

use tower::BoxError;

use super::{
    case::Case,
    loopback::{
        Program::{Haproxy, Nginx, Redis, Wrk},
        batch, gateway, grpc, reqwest, route,
    },
    polled::{
        self, Contest,
        balance::{self, Health, Strategy},
        http, plain, typed,
    },
};

type Build = fn() -> Result<Contest, BoxError>;

const RESILIENCE: &str = "tower-resilience";
const HTTP_CACHE: &str = "tower-http-cache";

pub(super) fn all() -> Vec<Case> {
    balancers().into_iter().chain(features()).chain(single_layers()).collect()
}

fn balancers() -> Vec<Case> {
    let fleets = [
        (3, Health::AllWell),
        (100, Health::AllWell),
        (100, Health::TenthEjected),
        (1_000, Health::AllWell),
        (1_000, Health::TenthEjected),
    ];
    let mut cases = Vec::new();
    for (name, strategy) in [
        ("least_loaded", Strategy::LeastLoaded),
        ("round_robin", Strategy::RoundRobin),
        ("weighted", Strategy::Weighted),
        ("hashed", Strategy::Hashed),
    ] {
        for (endpoints, health) in fleets {
            let suffix = if health == Health::TenthEjected { "_tenth_ejected" } else { "" };
            let build = move || balance::over(strategy, endpoints, health);
            let name = format!("{name}_{endpoints}{suffix}");
            cases.push(on_one_thread(&name, "tower's `p2c`", build).goal(2.0));
        }
    }
    cases.push(on_one_thread("hashed_1000_new_keys", "tower's `p2c`", balance::new_keys).goal(2.0));
    cases
}

fn features() -> Vec<Case> {
    vec![
        on_one_thread("http_hit_all_headers", HTTP_CACHE, http::hit_on_all_headers).goal(1.3),
        on_one_thread("http_hit_public", HTTP_CACHE, http::public_hit).goal(2.0),
        on_one_thread("http_hit_vary", HTTP_CACHE, http::hit_with_vary).goal(2.0),
        on_one_thread("http_miss", HTTP_CACHE, http::miss).goal(2.0),
        on_one_thread("http_uncacheable", HTTP_CACHE, http::uncacheable).goal(2.0),
        on_one_thread("get_or_load_hit", "moka", typed::hit).goal(2.0),
        on_one_thread("get_or_load_miss", "moka", typed::miss).goal(3.0),
        Case::new("get_many_or_load_redis", "`MGET` through fred", batch::measure)
            .needs(&[Redis])
            .goal(0.5),
        on_one_thread("retry", RESILIENCE, plain::retry).goal(1.0),
        on_one_thread("retry_run", "backon", plain::retry_by_run).goal(1.0),
        Case::new("reqwest_retry", "reqwest-retry", reqwest::measure).goal(1.0),
        on_one_thread("stack", RESILIENCE, plain::stack).goal(3.0),
        on_two_threads("stack", RESILIENCE, plain::stack).goal(3.0),
        Case::new("route_server", "the bare route", route::behind_preset).needs(&[Wrk]).goal(0.88),
        Case::new("route_config", "the bare route", route::behind_config).needs(&[Wrk]).goal(0.88),
        Case::new("grpc_server", "the bare server", grpc::measure),
        Case::new("gateway_no_layer", "HAProxy", gateway::with_no_layer)
            .needs(&[Wrk, Nginx, Haproxy])
            .goal(1.1),
        Case::new("gateway_all_layers", "HAProxy", gateway::with_all_layers)
            .needs(&[Wrk, Nginx, Haproxy])
            .goal(1.0),
        Case::new("gateway_hit_1k", "nginx", gateway::small_hits).needs(&[Wrk, Nginx]).goal(1.5),
        Case::new("gateway_hit_100k", "nginx", gateway::large_hits).needs(&[Wrk, Nginx]).goal(1.0),
        Case::new("gateway_shared_limit", "the same with no limit", gateway::behind_shared_limit)
            .needs(&[Wrk, Nginx, Redis])
            .goal(0.9),
    ]
}

fn single_layers() -> Vec<Case> {
    let layers: [(_, _, Build); _] = [
        ("breaker", "seatbelt", plain::breaker),
        ("limiter", RESILIENCE, plain::limiter),
        ("bulkhead", "tower", plain::bulkhead),
        ("timeout", "tower", plain::timeout),
        ("fallback", RESILIENCE, plain::fallback),
        ("coalesce", RESILIENCE, plain::coalesce),
        ("cache_hit", RESILIENCE, plain::cache_hit),
        ("ip_limit", "tower_governor", http::ip_limit),
    ];
    let both =
        |(name, peer, build)| [on_one_thread(name, peer, build), on_two_threads(name, peer, build)];
    let mut cases: Vec<_> = layers.into_iter().flat_map(both).collect();
    cases.extend([
        on_two_threads("retry", RESILIENCE, plain::retry),
        on_two_threads("http_hit_public", HTTP_CACHE, http::public_hit),
        on_two_threads("least_loaded_100", "tower's `p2c`", || {
            balance::over(Strategy::LeastLoaded, 100, Health::AllWell)
        }),
    ]);
    cases
}

fn on_one_thread(
    name: &str,
    peer: &'static str,
    build: impl Fn() -> Result<Contest, BoxError> + 'static,
) -> Case {
    Case::new(name, peer, move |setup| polled::measure(&build, 1, setup.rounds))
}

fn on_two_threads(name: &str, peer: &'static str, build: Build) -> Case {
    let name = format!("{name}_two_threads");
    Case::new(name, peer, move |setup| polled::measure(build, 2, setup.rounds))
}
