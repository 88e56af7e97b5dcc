use std::sync::{Arc, Barrier};

use axum::routing::get;
use seawall::prelude::*;
use seawall_testkit::{Calls, eventually, http::Server, secs, spawn_all};

use crate::site::site;

/// The runtime has one thread, so without the pool this would never end.
#[tokio::test]
async fn a_handler_that_blocks_stalls_no_other_route() {
    let (pool, barrier) = (
        IsolatedPool::threads(2).queue(2).max_wait(secs(20)).build().unwrap(),
        Arc::new(Barrier::new(3)),
    );
    let inside = barrier.clone();
    let blocking = get(async move || _ = inside.wait()).layer(pool.http());
    let server = Server::start(site(&Calls::default()).route("/report", blocking)).await;

    let reports = spawn_all((0..4).map(|_| server.get("/report").send()));
    eventually("two block and two wait", async || pool.handle().queued() == 2).await;
    assert_eq!([server.get("/").await.status, server.get("/report").await.status], [200, 503]);

    tokio::task::spawn_blocking(move || [barrier.wait(), barrier.wait()]);
    assert!(reports.await.iter().all(|answer| answer.status == 200));
}
