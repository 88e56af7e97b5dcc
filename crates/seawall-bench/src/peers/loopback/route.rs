//! An axum route that only says hello, behind a stack and bare.

use std::{process, thread};

use axum::{Router, routing::get};
use seawall::{config::StackConfig, prelude::*};
use seawall_testkit::http::Server;
use tokio::sync::oneshot;
use tower::BoxError;

use super::{Setup, download, ensure, runtime, wrk};
use crate::peers::{
    cores,
    turns::{self, Figures},
};

const HELLO: &str = "hello";
const ROUTES: usize = 200;

fn hello() -> Router {
    Router::new().route("/section100/{id}", get(async || HELLO))
}

pub(crate) fn behind_preset(setup: &Setup) -> Result<Figures, BoxError> {
    compare(setup, async || Ok(hello().layer(Stack::server().build()?.http())))
}

/// The layers are those of `Stack::server()`, and each route has a timeout of its own.
pub(crate) fn behind_config(setup: &Setup) -> Result<Figures, BoxError> {
    let route =
        |at| format!("[[routes]]\nmatch = 'GET /section{at}/{{id}}'\ntimeout.response = '9s'\n");
    let routes: String = (0..ROUTES).map(route).collect();
    let config: StackConfig = toml::from_str(&format!("[timeout]\n[bulkhead]\n{routes}"))?;
    compare(setup, async || Ok(hello().layer(config.build("api").await?.http())))
}

fn compare(
    setup: &Setup,
    guarded: impl AsyncFnOnce() -> Result<Router, BoxError>,
) -> Result<Figures, BoxError> {
    let runtime = runtime()?;
    let apps = [runtime.block_on(guarded())?, hello()];
    let servers = apps.map(|app| runtime.block_on(Server::start(app)));
    let urls = servers.each_ref().map(|server| server.url("/section100/7"));
    thread::scope(|scope| {
        let (_running, stopped) = oneshot::channel::<()>();
        cores::spawn(scope, cores::TIMED, || runtime.block_on(stopped));
        turns::take(setup.rounds.unwrap_or(wrk::ROUNDS), urls, |url| {
            ensure(download(url)? == HELLO, "the answer was wrong")?;
            Ok(wrk::run(url, process::id(), setup.clock)?.nanoseconds_each)
        })
    })
}
