//! A reqwest client that calls a flaky HTTPS API, without a stack and with one.

mod api;

use std::collections::BTreeMap;

use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use seawall::{Rejection, prelude::*};

const CALLS: usize = 30;

/// How many calls ended in each way.
type Endings = BTreeMap<String, usize>;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    for (what, endings) in compare().await? {
        println!("{what:<20} {endings:?}");
    }
    Ok(())
}

async fn compare() -> anyhow::Result<[(&'static str, Endings); 4]> {
    let (api, certificate) = api::start().await?;

    let client = reqwest::Client::builder().no_proxy().tls_certs_only([certificate]).build()?;
    let stack = Stack::client().build()?;
    let web = ClientBuilder::new(client.clone()).with(stack.reqwest()).build();

    let (bare, price, down) = (client.into(), format!("{api}/price"), format!("{api}/down"));
    Ok([
        ("flaky, bare", call(&bare, &price).await?),
        ("flaky, with seawall", call(&web, &price).await?),
        ("down, bare", call(&bare, &down).await?),
        ("down, with seawall", call(&web, &down).await?),
    ])
}

async fn call(web: &ClientWithMiddleware, url: &str) -> anyhow::Result<Endings> {
    let mut endings = Endings::new();
    for _ in 0..CALLS {
        let ending = match web.get(url).send().await {
            Ok(response) => response.status().to_string(),
            Err(error) => Rejection::find(&error).map(ToString::to_string).ok_or(error)?,
        };
        *endings.entry(ending).or_default() += 1;
    }
    Ok(endings)
}

#[tokio::test]
async fn the_stack_hides_the_flakiness_and_spares_what_is_down() {
    let [bare, guarded, _, down] = compare().await.unwrap().map(|(_, endings)| endings);
    assert_eq!((bare["200 OK"], guarded["200 OK"]), (20, CALLS));
    assert!(down["circuit open"] > CALLS / 2, "{down:?}");
}
