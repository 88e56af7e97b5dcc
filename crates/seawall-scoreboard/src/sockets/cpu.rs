//! Handlers that hold their thread, over real sockets. Such calls queue before any layer sees them.

use std::time::Duration;

use axum::{Router, body::Body};
use http::{Request, StatusCode};
use seawall::prelude::*;
use seawall_testkit::http::{Server, client};
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tower::BoxError;

const WORK: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(1);
const LENGTH: Duration = Duration::from_secs(15);

pub(crate) fn run() -> Result<(), BoxError> {
    let callers = Builder::new_current_thread().enable_all().build()?;
    println!("load  layer           answered, % of capacity  refused");
    for (load, is_guarded) in [(0.7, true), (3.0, false), (3.0, true)] {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let server = serve(&runtime, is_guarded)?;
        let statuses = callers.block_on(offer(&server, load));
        runtime.shutdown_background();

        let count = |status| statuses.iter().filter(|seen| **seen == Some(status)).count();
        let share = 100.0 * count(StatusCode::OK) as f64 / LENGTH.div_duration_f64(WORK);
        let layer = if is_guarded { "Stack::server()" } else { "none" };
        println!(
            "{load:>4}  {layer:<15} {share:>23.1} {:>8}",
            count(StatusCode::SERVICE_UNAVAILABLE)
        );
    }
    Ok(())
}

fn serve(runtime: &Runtime, is_guarded: bool) -> Result<Server, BoxError> {
    let spin = async || {
        let until = Instant::now() + WORK;
        while Instant::now() < until {}
    };
    let app = Router::new().fallback(spin);
    let app = if is_guarded { app.layer(Stack::server().build()?.http()) } else { app };
    Ok(runtime.block_on(Server::start(app)))
}

/// Calls come at random, and each is sent when it is due. `None` is a caller that left.
async fn offer(server: &Server, load: f64) -> Vec<Option<StatusCode>> {
    let (client, start, mut random) = (client(), Instant::now(), fastrand::Rng::with_seed(0));
    let (mut calls, mut due) = (JoinSet::new(), Duration::ZERO);
    while due < LENGTH {
        sleep_until(start + due).await;
        let request = Request::get(server.url("/")).body(Body::empty()).expect("the URL is valid");
        let call = timeout(PATIENCE, client.request(request));
        calls.spawn(async { Some(call.await.ok()?.ok()?.status()) });
        due += WORK.mul_f64(-(1.0 - random.f64()).ln() / load);
    }
    calls.join_all().await
}
