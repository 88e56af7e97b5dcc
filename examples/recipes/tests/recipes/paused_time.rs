use std::time::Duration;

use axum::{Router, body::Body, http::Request, routing::get};
use seawall::prelude::*;
use tower::ServiceExt;

#[tokio::test(start_paused = true)]
async fn a_hung_handler_gives_504() -> Result<(), tower::BoxError> {
    let stack =
        Stack::server().chaos(Chaos::builder().latency(1.0, Duration::from_secs(3600))).build()?;
    let app: Router = Router::new().route("/", get(async || "hello")).layer(stack.http());

    let start = tokio::time::Instant::now();
    let response = app.oneshot(Request::new(Body::empty())).await?;
    assert_eq!((response.status().as_u16(), start.elapsed().as_secs()), (504, 30));
    Ok(())
}
