//! Short runs over real sockets, and the limits that every scenario must keep.

use std::time::Duration;

use drill::{
    load::{PATIENCE, Query, steady},
    measurement::Reply,
    origin::Work,
    run::{Side, run},
    scenarios::{self, Scenario},
    transport::Transport,
};
use seawall::prelude::*;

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
        protect: |app| Ok(app.layer(RateLimit::per_minute(1).burst(3).build()?.http())),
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

#[test]
fn no_scenario_can_run_out_of_open_files() {
    for scenario in scenarios::all().iter().filter(|it| it.transport == Transport::Axum) {
        for first in &scenario.arrivals {
            let window = first.due..=first.due + PATIENCE;
            let in_flight = scenario.arrivals.iter().filter(|it| window.contains(&it.due)).count();
            assert!(in_flight <= MAX_HTTP_CALLS_IN_FLIGHT, "{}: {in_flight}", scenario.name);
        }
    }
}
