//! An axum route behind a client limit, a breaker, a timeout and a bulkhead, beside the bare route.
//!
//! One thread serves both on loopback, and wrk calls them in turns. Start this under `taskset -c 0`:
//! wrk is put on core 1.

use std::time::Duration;

use axum::{Router, routing::get};
use seawall::prelude::*;
use seawall_testkit::http::Server;
use tokio::{process::Command, runtime::Builder};
use tower::BoxError;

const ROUNDS: usize = 7;

pub(crate) fn run() -> Result<(), BoxError> {
    Builder::new_current_thread().enable_all().build()?.block_on(compare())
}

async fn compare() -> Result<(), BoxError> {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_second(1_000_000_000).by_client_ip())
        .breaker(Breaker::builder())
        .timeout(Duration::from_secs(30))
        .bulkhead(Bulkhead::max_concurrent(64))
        .build()?;
    let app = Router::new().route("/", get(async || "hello"));
    let (bare, guarded) =
        (Server::start(app.clone()).await, Server::start(app.layer(stack.http())).await);

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push((rate(&bare).await?, rate(&guarded).await?));
    }
    rounds.sort_by(|one, other| (one.1 / one.0).total_cmp(&(other.1 / other.0)));
    let (bare, guarded) = rounds[ROUNDS / 2];
    println!("bare {bare:.0} and guarded {guarded:.0} a second: {:.1}%", 100.0 * guarded / bare);
    Ok(())
}

async fn rate(server: &Server) -> Result<f64, BoxError> {
    let wrk = ["-c", "1", "wrk", "-t1", "-c32", "-d2s", &server.url("/")];
    let output = Command::new("taskset").args(wrk).output().await?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    let is_clean = !report.contains("Non-2xx") && !report.contains("Socket errors");
    match report.lines().find_map(|line| line.strip_prefix("Requests/sec:")) {
        Some(rate) if is_clean => Ok(rate.trim().parse()?),
        _ => Err(format!("wrk failed: {report}").into()),
    }
}
