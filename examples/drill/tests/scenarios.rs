//! Short runs over real sockets, and the limits that every scenario must keep.

use std::{process::Command, time::Duration};

use drill::{
    deployment::Protection,
    load::{CATALOG, PATIENCE, Query, steady},
    measurement::Reply,
    origin::Work,
    run::{Side, run},
    scenarios::{self, Scenario},
    transport::Transport,
};
use seawall::{http::Parts, prelude::*};

/// Two sockets each, and room to spare under the usual limit of 1,024 open files.
const MAX_HTTP_CALLS_IN_FLIGHT: usize = 400;

/// Ten calls to an origin that never makes them wait, through a limit that admits three.
fn rationed(transport: Transport) -> Scenario {
    Scenario {
        name: "rationed",
        trouble: "Ten calls come.",
        remedy: "a limit of three",
        transport,
        preload: Vec::new(),
        arrivals: steady(Duration::ZERO..Duration::from_millis(100), 100, Query::Item),
        origin: |_, _| Work::AnswerAfter(Duration::ZERO),
        ordinary_cache_ttl: None,
        protection: Protection::Layers(|app| {
            Ok(app.layer(RateLimit::per_minute(1).burst(3).build()?.http()))
        }),
    }
}

#[tokio::test]
async fn refusals_reach_no_origin_and_are_no_answers() {
    for transport in [Transport::Axum, Transport::Tonic] {
        for (side, admitted) in [(Side::Without, 10), (Side::With, 3)] {
            let run = run(&rationed(transport), side, || ()).await.unwrap();

            let case = format!("{transport} {side}");
            assert_eq!(run.origin_calls.len(), admitted, "{case}");
            assert_eq!(run.count(Reply::is_answer), admitted, "{case}");
            assert_eq!(run.count(|reply| reply == Reply::Useless), 10 - admitted, "{case}");
        }
    }
}

#[tokio::test]
async fn not_found_is_an_answer_only_for_an_item_that_does_not_exist() {
    for transport in [Transport::Axum, Transport::Tonic] {
        let mut scenario = rationed(transport);
        for arrival in &mut scenario.arrivals[..4] {
            arrival.query = Query::Item(CATALOG.end);
        }
        // An empty filter says of every item that it does not exist.
        scenario.protection = Protection::LoadedLayers(|app| {
            Box::pin(async {
                let filter = KeyFilter::with_capacity(1).build()?;
                filter.rebuild().await?.finish().await?;
                Ok(app.layer(filter.by_key(|_: &Parts| 0).http()))
            })
        });
        let without = run(&scenario, Side::Without, || ()).await.unwrap();
        assert_eq!(without.count(Reply::is_answer), 10, "{transport}");
        if transport == Transport::Axum {
            let with = run(&scenario, Side::With, || ()).await.unwrap();
            assert_eq!(with.count(Reply::is_answer), 4);
        }
    }
}

#[tokio::test]
async fn a_dead_replica_loses_its_turns_unless_the_client_steers_round_it() {
    let mut scenario = scenarios::all().into_iter().find(|it| it.name == "replicas").unwrap();
    let Protection::Client { one_dies_at, .. } = &mut scenario.protection else { unreachable!() };
    *one_dies_at = Duration::ZERO;
    // The preload leaves connections open, which must die with the replica.
    scenario.preload = (0..3).map(Query::Item).collect();
    scenario.arrivals =
        steady(Duration::from_millis(100)..Duration::from_millis(400), 40, Query::Item);

    for (side, answered) in [(Side::Without, 8), (Side::With, 12)] {
        let run = run(&scenario, side, || ()).await.unwrap();
        assert_eq!(run.count(Reply::is_answer), answered, "{side}");
        assert_eq!(run.count(|reply| reply == Reply::Useless), 12 - answered, "{side}");
    }
}

#[test]
fn the_fleet_says_how_to_get_a_redis_server() {
    let mut drill = Command::new(env!("CARGO_BIN_EXE_drill"));
    let output = drill.arg("--fleet").env("PATH", "").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("install redis-server"));
}

#[test]
fn no_scenario_can_run_out_of_open_files() {
    let every = scenarios::all().into_iter().chain([scenarios::fleet()]);
    for scenario in every.filter(|it| it.transport == Transport::Axum) {
        for first in &scenario.arrivals {
            let window = first.due..=first.due + PATIENCE;
            let in_flight = scenario.arrivals.iter().filter(|it| window.contains(&it.due)).count();
            assert!(in_flight <= MAX_HTTP_CALLS_IN_FLIGHT, "{}: {in_flight}", scenario.name);
        }
    }
}
