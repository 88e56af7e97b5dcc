//! The cases that cross a socket. All their servers are started here, on loopback.
//!
//! - A server that [`wrk`] calls has one core. wrk, the origin and Redis share another.
//! - A client's calls are made one after another. Its server runs on the same thread, so a figure
//!   includes the server's work. Redis has the other core.

pub(super) mod batch;
pub(super) mod gateway;
pub(super) mod grpc;
mod origin;
mod process;
mod proxies;
pub(super) mod reqwest;
pub(super) mod route;
mod wrk;

use std::{io, path::PathBuf};

use clap::{Args, builder::RangedU64ValueParser};
use seawall_testkit::redis::RedisServer;
use tokio::{
    runtime::{Builder, Runtime},
    time::Instant,
};
use tower::BoxError;

pub(super) use self::process::Program;
use self::wrk::Clock;
use super::cores;

/// For the cases that time a client.
const CLIENT_ROUNDS: usize = 41;

#[derive(Debug, Default, Args)]
pub(super) struct Setup {
    /// How many turns each side takes, in place of each case's own number.
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub(super) rounds: Option<usize>,
    /// How a server under wrk is timed.
    #[arg(long, value_enum, default_value_t)]
    pub(super) clock: Clock,
    /// A gateway that is built already. Without this, cargo builds one.
    #[arg(long, value_name = "PATH")]
    pub(super) gateway: Option<PathBuf>,
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

fn start_redis() -> io::Result<RedisServer> {
    cores::run(cores::OTHER, || Ok(runtime()?.block_on(RedisServer::start())))
}

/// Makes numbered calls one after another, and gives the nanoseconds that each took.
async fn time_calls(
    calls: u32,
    mut call: impl AsyncFnMut(u32) -> Result<(), BoxError>,
) -> Result<f64, BoxError> {
    let start = Instant::now();
    for number in 0..calls {
        call(number).await?;
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(calls))
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), BoxError> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

#[allow(deprecated, reason = "ring builds in seconds, and is the provider that seawall uses")]
fn client() -> ::reqwest::Result<::reqwest::Client> {
    // Built with the whole workspace, reqwest has rustls, and panics unless that has a provider.
    _ = rustls::crypto::ring::default_provider().install_default();
    ::reqwest::Client::builder().no_proxy().build()
}

fn download(url: &str) -> Result<String, BoxError> {
    let request = client()?.get(url).headers(super::browser::headers());
    runtime()?.block_on(async { Ok(request.send().await?.error_for_status()?.text().await?) })
}
