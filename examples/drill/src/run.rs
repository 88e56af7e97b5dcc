//! One side of one scenario, on an origin and servers of its own.

use std::{fmt, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tower::BoxError;

use crate::{
    deployment::Deployment,
    load::{Arrival, PATIENCE, Query},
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
    let deployment = Deployment::start(scenario, side, &origin).await?;
    for client in deployment.clients() {
        preload(client, &scenario.preload).await?;
    }

    let started = origin.start();
    let _outage = deployment.schedule_outage(started);
    // The instances take turns, as behind a load balancer.
    let arrivals = scenario.arrivals.iter().zip(deployment.clients().cycle());
    let mut callers: JoinSet<_> =
        arrivals.map(|(&arrival, client)| call(client.clone(), started, arrival)).collect();
    let mut calls = Vec::new();
    while let Some(call) = callers.join_next().await {
        calls.push(call?);
        call_ended();
    }
    calls.sort_by_key(|call| call.start);
    Ok(Measurement { calls, origin_calls: origin.calls() })
}

async fn preload(client: &Client, queries: &[Query]) -> Result<(), BoxError> {
    for &query in queries {
        let reply = timeout(PRELOAD_PATIENCE, client.ask(query)).await.unwrap_or(Reply::GaveUp);
        if !reply.is_answer() {
            return Err(format!("could not preload {query:?}: {reply:?}").into());
        }
    }
    Ok(())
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
