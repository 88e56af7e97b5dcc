//! A whole reqwest call behind a retry, which succeeds at once.

use axum::{Router, routing::get};
use reqwest_middleware::ClientBuilder;
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use seawall::prelude::*;
use seawall_testkit::http::Server;
use tower::BoxError;

use super::{CLIENT_ROUNDS, Setup, client, ensure, runtime, time_calls};
use crate::peers::{
    browser::{self, PAGE_SIZE},
    turns::{self, Figures},
};

const CALLS: u32 = 300;
/// As many as seawall makes by default.
const RETRIES: u32 = 2;

static PAGE: [u8; PAGE_SIZE] = [b'x'; PAGE_SIZE];

pub(crate) fn measure(setup: &Setup) -> Result<Figures, BoxError> {
    let runtime = runtime()?;
    let app = Router::new().route("/items/{id}", get(async || PAGE.as_slice()));
    let server = runtime.block_on(Server::start(app));
    let url = server.url("/items/7");

    let client = || client().map(ClientBuilder::new);
    let backoff = ExponentialBackoff::builder().build_with_max_retries(RETRIES);
    let sides = [
        client()?.with(Stack::builder().retry(Retry::builder()).build()?.reqwest()).build(),
        client()?.with(RetryTransientMiddleware::new_with_policy(backoff)).build(),
    ];
    turns::take(setup.rounds.unwrap_or(CLIENT_ROUNDS), sides, |client| {
        runtime.block_on(time_calls(CALLS, async |_| {
            let response = client.get(&url).headers(browser::headers()).send().await?;
            ensure(*response.error_for_status()?.bytes().await? == PAGE, "the page was wrong")
        }))
    })
}
