//! A multi-tenant API. Run it with `cargo run -p tenants [REDIS_URL]`.
//!
//! With a URL, instances share their limits and caches. `ADDRESS` in the environment says where to listen.

mod database;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, env, error::Error, net::SocketAddr, time::Duration};

use axum::{
    Extension, Router,
    body::Body,
    extract::{ConnectInfo, Path, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use seawall::{
    ConfigError,
    http::{Parts, response_for},
    key::PerRequest,
    limit::{Cost, Ending, PlanLookup},
    prelude::*,
};
use tokio::{net::TcpListener, time::sleep};

use self::database::{Item, Tenant};

const PAGE_SIZE: u32 = 20;

#[derive(Clone)]
struct App {
    logins: RateLimit<PerRequest<Login>>,
    items: Cache<(Tenant, u32), Option<Item>>,
}

struct Login {
    account: String,
    peer: SocketAddr,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let redis = match env::args().nth(1) {
        Some(url) => Some(Redis::url(&url).namespace("tenants").connect().await?),
        None => None,
    };
    let address = env::var("ADDRESS").unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(&address)
        .await
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;
    print_things_to_try(listener.local_addr()?);
    axum::serve(listener, app(redis)?.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

fn app(redis: Option<Redis>) -> Result<Router, ConfigError> {
    let tenant = |head: &Parts| head.extensions.get::<Tenant>().copied();
    let plans =
        PlanLookup::new(Cache::serde_builder().name("plans").build()?, tenant, database::plan_of);
    // The estimate holds back calls that run at the same time, until their real cost is known.
    let words = RateLimit::per_day(100).name("words").plan_from(&plans, |plan| *plan);
    let words = words.cost_by(|_: &Parts| 10).metered();
    let mut quotas = RateLimit::per_second(10).name("calls").and(words).by_key(tenant);
    quotas = quotas.refund_if(Ending::Failed).quota_headers();

    let accounts =
        RateLimit::per_hour(5).by_key(|it: &Login| it.account.clone()).reset_if(Ending::Served);
    let addresses =
        RateLimit::per_hour(20).by_key(|it: &Login| it.peer.ip()).refund_if(Ending::Served);
    let mut logins = accounts.and(addresses.name("login_address")).name("login");

    let mut items = Cache::serde_builder().name("items");
    if let Some(redis) = redis {
        (quotas, logins) = (quotas.shared(redis.clone()), logins.shared(redis.clone()));
        items = items.shared(redis);
    }

    Ok(Router::new()
        .route("/words/{count}", get(words_of))
        .route("/items/{page}", get(page_of))
        .route_layer(quotas.build()?.http())
        // It is outside the limits, so that only real tenants are looked up.
        .route_layer(middleware::from_fn(authenticate))
        .route("/login/{account}", post(log_in))
        .with_state(App { logins: logins.build()?, items: items.build()? }))
}

async fn authenticate(mut request: Request, next: Next) -> Result<Response, StatusCode> {
    let key = request.headers().get("x-api-key").and_then(|key| key.to_str().ok());
    let tenant = key.and_then(database::tenant_with).ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(tenant);
    Ok(next.run(request).await)
}

/// Charges a token for each word that has been sent.
async fn words_of(Path(count): Path<u8>) -> Body {
    let cost = Cost::current();
    let words = stream::iter(1..=count).then(async |number| {
        sleep(Duration::from_millis(5)).await;
        Ok::<_, Infallible>(format!("word {number}\n"))
    });
    Body::from_stream(words.inspect(move |_| cost.add(1)))
}

async fn page_of(
    State(app): State<App>,
    Extension(tenant): Extension<Tenant>,
    Path(page): Path<u16>,
) -> Result<impl IntoResponse, StatusCode> {
    // A list counts as a call, but has no words.
    Cost::current().add(0);
    let keys = (1..=PAGE_SIZE).map(|row| (tenant, u32::from(page) * PAGE_SIZE + row));
    let rows = app.items.get_many_or_load(keys, database::items).await;
    let rows = rows.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let items: Vec<_> = rows.iter().filter_map(|row| row.as_ref()).collect();
    Ok(([("content-type", "application/json")], serde_json::json!(items).to_string()))
}

async fn log_in(
    State(app): State<App>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path(account): Path<String>,
    password: String,
) -> Response {
    let account = account.to_lowercase();
    let check = async || database::check_password(&account, &password).await;
    match app.logins.run_with(Login { account: account.clone(), peer }, check).await {
        Ok(()) => "welcome\n".into_response(),
        Err(seawall::Error::Inner(_)) => {
            (StatusCode::UNAUTHORIZED, "wrong password\n").into_response()
        }
        Err(seawall::Error::Rejected(why)) => response_for(&why).into_response(),
    }
}

fn print_things_to_try(address: SocketAddr) {
    println!(
        "Things to try:

  curl -i -H 'x-api-key: free-key' {address}/words/60    # the third goes past 100 words a day
  curl -i -H 'x-api-key: paid-key' {address}/words/60    # this tenant's plan has 10,000
  curl -H 'x-api-key: free-key' {address}/items/0        # one query, and none the second time
  curl -d guess {address}/login/ada                      # the sixth is locked out
  curl -d lovelace {address}/login/ada                   # the right password resets the count
"
    );
}
