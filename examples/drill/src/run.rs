//! One side of one scenario, on an origin and a server of its own.

use std::{fmt, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tower::BoxError;

use crate::{
    backend::Backend,
    load::{Arrival, PATIENCE},
    measurement::{Call, Measurement, Reply},
    origin::Origin,
    scenarios::Scenario,
    transport::Client,
};

const PRELOAD_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Without,
    With,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Without => "without seawall",
            Self::With => "with seawall",
        })
    }
}

/// Sends the scenario's calls and waits until each has ended.
pub async fn run(
    scenario: &Scenario,
    side: Side,
    call_ended: impl Fn(),
) -> Result<Measurement, BoxError> {
    let origin = Arc::new(Origin::new(scenario.origin));
    let app = |ttl| scenario.transport.app(Backend::new(origin.clone(), ttl));
    let app = match side {
        Side::Without => app(scenario.ordinary_cache_ttl),
        Side::With => (scenario.protect)(app(None))?,
    };
    let (_server, client) = scenario.transport.serve(app).await?;

    for &query in &scenario.preload {
        let reply = timeout(PRELOAD_PATIENCE, client.ask(query)).await.unwrap_or(Reply::GaveUp);
        if !reply.is_answer() {
            return Err(format!("could not preload {query:?}: {reply:?}").into());
        }
    }

    let started = origin.start();
    let mut callers: JoinSet<_> =
        scenario.arrivals.iter().map(|&arrival| call(client.clone(), started, arrival)).collect();
    let mut calls = Vec::new();
    while let Some(call) = callers.join_next().await {
        calls.push(call?);
        call_ended();
    }
    calls.sort_by_key(|call| call.start);
    Ok(Measurement { calls, origin_calls: origin.calls() })
}

async fn call(client: Client, started: Instant, arrival: Arrival) -> Call {
    let due = started + arrival.due;
    sleep_until(due).await;
    let reply = timeout_at(due + PATIENCE, client.ask(arrival.query)).await;
    let latency = due.elapsed();
    // On a busy machine a reply can beat the timer and still be too late.
    let reply = reply.ok().filter(|_| latency <= PATIENCE).unwrap_or(Reply::GaveUp);
    Call { start: arrival.due, latency, reply }
}
