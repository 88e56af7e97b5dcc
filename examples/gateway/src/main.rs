//! A reverse proxy made of hyper, seawall's balancer and a stack from a file.

mod operate;
mod server;
mod settings;

use std::{
    future::pending,
    io::stderr,
    net::SocketAddr,
    num::NonZero,
    path::{Path, PathBuf},
    process::ExitCode,
    thread::available_parallelism,
};

use clap::Parser;
use hyper_util::server::graceful::GracefulShutdown;
use mimalloc::MiMalloc;
use seawall::{config::LiveStack, http::Proxy, prelude::*};
use tokio::{
    net::TcpListener,
    runtime::Builder,
    signal::{
        ctrl_c,
        unix::{SignalKind, signal},
    },
    time::timeout,
};
use tower::{BoxError, service_fn};
use tracing::Level;

use self::{server::serve, settings::Settings};

/// hyper takes large buffers for each head, which the system's allocator is slow to give.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// A reverse proxy. SIGHUP reads the file again, and SIGTERM ends it once its calls are done.
#[derive(Parser)]
struct Arguments {
    /// The config file, in TOML.
    file: PathBuf,
    /// Only check the file.
    #[arg(long)]
    check: bool,
    /// Also log why each call was refused or could not be sent.
    #[arg(long)]
    verbose: bool,
}

fn main() -> ExitCode {
    let Arguments { file, check, verbose } = Arguments::parse();
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    tracing_subscriber::fmt().with_max_level(level).with_writer(stderr).init();
    let ran = match Settings::read(&file) {
        Ok(_) if check => {
            println!("{} is valid", file.display());
            Ok(())
        }
        Ok(settings) => start(&file, settings),
        Err(error) => Err(format!("{}: {error}", file.display()).into()),
    };
    ran.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn start(file: &Path, settings: Settings) -> Result<(), BoxError> {
    // On one core there is no work to steal, and a scheduler that tries only costs time.
    let mut runtime = match available_parallelism() {
        Ok(NonZero::<usize>::MIN) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(run(file, settings))
}

async fn run(file: &Path, settings: Settings) -> Result<(), BoxError> {
    let (mut hangup, mut terminate) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let recorder = settings.admin.map(|_| operate::install_recorder()).transpose()?;
    let balancer = settings.balancer.build(&settings.upstreams)?;
    let stack = settings.stack.build("").await?;
    let admin = settings.admin_builder().watch("", &stack).watch("balancer", &balancer).build()?;
    let proxy = Proxy::new().websockets();
    let service = proxy.layer(stack.http().layer(balancer.http().service()));

    let drain = GracefulShutdown::new();
    let operators = match settings.admin.zip(recorder) {
        Some((address, recorder)) => Some((bind("admin", address).await?, recorder)),
        None => None,
    };
    let callers = bind("listening", settings.listen).await?;
    let operating = async {
        let Some((listener, recorder)) = operators else { return pending().await };
        let answer = move |request| operate::answer(recorder.clone(), admin.clone(), request);
        serve(listener, service_fn(answer), settings.idle_timeout, &drain).await
    };
    let reloading = async {
        while hangup.recv().await.is_some() {
            match reload(file, &settings, &stack) {
                Ok(()) => tracing::info!("config reloaded"),
                Err(error) => tracing::error!("config not reloaded: {error}"),
            }
        }
    };
    tokio::select! {
        _ = serve(callers, service, settings.idle_timeout, &drain) => {}
        () = operating => {}
        () = reloading => {}
        _ = terminate.recv() => {}
        _ = ctrl_c() => {}
    }

    tracing::info!("draining");
    let draining = async {
        drain.shutdown().await;
        proxy.tunnels_closed().await;
    };
    if timeout(settings.drain_timeout, draining).await.is_err() {
        tracing::warn!("calls still open after {:?} were cut", settings.drain_timeout);
    }
    Ok(stack.shutdown().await?)
}

async fn bind(purpose: &str, address: SocketAddr) -> Result<TcpListener, BoxError> {
    let bound = TcpListener::bind(address).await;
    let listener = bound.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    tracing::info!("{purpose} on {}", listener.local_addr()?);
    Ok(listener)
}

fn reload(file: &Path, running: &Settings, stack: &LiveStack) -> Result<(), BoxError> {
    let new = Settings::read(file)?;
    if let Some(key) = running.changed_key(&new) {
        return Err(format!("invalid setting `{key}`: changing it needs a restart").into());
    }
    Ok(stack.apply(&new.stack)?)
}
