//! An axum app behind a stack, to try with curl. Run it with `cargo run -p catalog [ADDRESS]`.

use std::{env, error::Error, net::SocketAddr, time::Duration};

use axum::{
    Extension, Router,
    extract::{Path, State},
    http::StatusCode,
    response::IntoResponse,
    routing::{get, post},
};
use seawall::{breaker::BreakerHandle, cache::CacheTags, prelude::*};
use tokio::{net::TcpListener, time::sleep};

const BROKEN_ITEM: u32 = 13;
const SLOW_ITEM: u32 = 99;

#[derive(Clone)]
struct Handles {
    cache: HttpCache,
    breaker: BreakerHandle,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let breaker = Breaker::builder().consecutive_failures(3).build()?;
    let stand_in = "The catalog is resting. Please come back soon.\n".to_owned();
    let stack = Stack::builder()
        .client_limit(RateLimit::per_second(5).burst(10).by_client_ip())
        .fallback(Fallback::value(axum::http::Response::new(stand_in)))
        // Every caller sees the same items. A route that depends on the user needs a partition.
        .cache(HttpCache::builder().public().default_ttl(Duration::from_secs(30)))
        .breaker(breaker.clone())
        .timeout(Duration::from_secs(1))
        .bulkhead(Bulkhead::max_concurrent(64))
        .build()?;

    let app = Router::new()
        .route("/items/{id}", get(item))
        .route_layer(stack.http())
        // Added after the layer, so these answer whatever state the stack is in. A real app
        // would put them behind a login.
        .route("/admin/stats", get(stats))
        .route("/admin/invalidate/{tag}", post(invalidate))
        .route("/admin/reset", post(async |State(it): State<Handles>| it.breaker.reset()))
        .with_state(Handles { cache: stack.cache().clone(), breaker: breaker.handle() });

    let address = env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(&address)
        .await
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;
    print_things_to_try(listener.local_addr()?);
    // Without the connect info, `by_client_ip` would see all clients as one.
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

async fn item(Path(id): Path<u32>) -> Result<impl IntoResponse, StatusCode> {
    match id {
        BROKEN_ITEM => return Err(StatusCode::INTERNAL_SERVER_ERROR),
        SLOW_ITEM => sleep(Duration::from_secs(10)).await,
        _ => sleep(Duration::from_millis(300)).await,
    }
    let tags = CacheTags::new(["items", &format!("item-{id}")]);
    Ok((Extension(tags), format!("Item {id}\n")))
}

async fn stats(State(Handles { cache, breaker }): State<Handles>) -> String {
    format!("breaker: {:?}\n{:#?}\n", breaker.state(), cache.stats())
}

async fn invalidate(State(handles): State<Handles>, Path(tag): Path<String>) -> StatusCode {
    match handles.cache.invalidate_tag(&tag).await {
        Ok(()) => StatusCode::NO_CONTENT,
        // Only a cache with a shared store can fail here.
        Err(_) => StatusCode::BAD_GATEWAY,
    }
}

fn print_things_to_try(address: SocketAddr) {
    let url = format!("http://{address}");
    println!(
        "Listening on {url}. Stop with Ctrl-C.

A slow miss, then a hit (see Cache-Status):
  curl -i {url}/items/1 {url}/items/1
Drop that item from the cache, or all items:
  curl -X POST {url}/admin/invalidate/item-1
  curl -X POST {url}/admin/invalidate/items
A timeout, which the fallback answers (see Seawall-Fallback):
  curl -i {url}/items/{SLOW_ITEM}
Three failures in a row open the circuit:
  curl -i '{url}/items/{BROKEN_ITEM}?try=[1-4]'
Read the handles, then close the circuit:
  curl {url}/admin/stats
  curl -X POST {url}/admin/reset
Ask too often and get 429:
  curl -s '{url}/items/1#[1-20]'"
    );
}
