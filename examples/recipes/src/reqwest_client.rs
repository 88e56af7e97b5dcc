use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use seawall::{Rejection, prelude::*};

pub fn guarded(client: reqwest::Client) -> anyhow::Result<ClientWithMiddleware> {
    let stack = Stack::client().build()?;
    Ok(ClientBuilder::new(client).with(stack.reqwest()).build())
}

/// Returns `None` while the circuit breaker is keeping calls away from the server.
pub async fn price(web: &ClientWithMiddleware, url: &str) -> anyhow::Result<Option<String>> {
    match web.get(url).send().await {
        Ok(response) => Ok(Some(response.error_for_status()?.text().await?)),
        Err(error) => match Rejection::find(&error) {
            Some(Rejection::CircuitOpen { .. }) => Ok(None),
            _ => Err(error.into()),
        },
    }
}
