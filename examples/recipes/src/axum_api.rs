use std::{net::SocketAddr, time::Duration};

use axum::{Router, routing::get};
use seawall::prelude::*;
use tokio::net::TcpListener;

pub async fn serve(listener: TcpListener, api: Router) -> anyhow::Result<()> {
    let limit = RateLimit::per_minute(600).burst(20).by_client_ip();
    // `public` declares that every caller gets the same response.
    let cache = HttpCache::builder().public().default_ttl(Duration::from_secs(30));

    let stack = Routes::new(Stack::server().client_limit(limit))
        .route("GET /items/{id}", |stack| stack.cache(cache))
        .exempt("/health")
        .build()?;
    let app = api.route("/health", get(async || "ok")).layer(stack.http());

    // Without the connect info, all callers would share one rate limit.
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
