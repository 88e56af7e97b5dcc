//! The arithmetic and the table, on made-up measurements.

use std::time::Duration;

use drill::{
    measurement::{Call, Measurement, Reply},
    report::{Comparison, render, table},
    transport::Transport,
};

fn measured(calls: impl IntoIterator<Item = (Reply, u64)>, origin_calls: usize) -> Measurement {
    let call = |(reply, millis)| Call {
        start: Duration::ZERO,
        latency: Duration::from_millis(millis),
        reply,
    };
    Measurement {
        calls: calls.into_iter().map(call).collect(),
        origin_calls: vec![Duration::ZERO; origin_calls],
    }
}

fn outage(without: Measurement, with: Measurement) -> [Comparison; 1] {
    [Comparison { name: "outage", transport: Transport::Axum, without, with }]
}

#[test]
fn a_percentile_is_the_nearest_rank_among_answered_calls() {
    let answers = (1..=150).rev().map(|millis| (Reply::Fresh, millis));
    let run = measured(answers.chain([(Reply::GaveUp, 1000), (Reply::Useless, 0)]), 0);

    assert_eq!(run.percentile(50), Some(Duration::from_millis(75)));
    assert_eq!(run.percentile(99), Some(Duration::from_millis(149)));
    assert_eq!(run.percentile(100), Some(Duration::from_millis(150)));
}

#[test]
fn the_table_counts_stale_pages_as_answers_and_refusals_as_none() {
    let without = measured([(Reply::GaveUp, 1000), (Reply::Useless, 5), (Reply::Useless, 5)], 3);
    let with = measured([(Reply::Fresh, 40), (Reply::Stale, 2), (Reply::Useless, 90)], 1);

    let expected = [
        "                        origin calls      answered         stale       p99, ms",
        "scenario  server calls  without with  without with  without with  without with",
        "outage    axum       3        3    1       0%  66%       0%  33%        -   40",
    ];
    assert_eq!(table(&outage(without, with)).lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_failed_connection_is_reported() {
    let report = |reply| render(&outage(measured([(reply, 1)], 0), measured([(reply, 1)], 0)));

    assert!(report(Reply::Broken).contains("warning: in outage"));
    assert!(!report(Reply::Useless).contains("warning"));
}
