//! Benchmarks of seawall beside the crates that a user might choose instead.

mod growth;
mod layers;
mod redis;
mod route;

use clap::Parser;
use tower::BoxError;

/// Benchmarks of seawall. Build with --release, and run on an idle machine.
#[derive(Debug, Parser)]
enum Benchmark {
    /// The cost of one call through each layer, beside a peer's.
    Layers(layers::Options),
    /// Redis frozen under load, and the shared limiter's rate. Starts its own Redis server.
    Redis(redis::Options),
    /// Time and memory as keys and waiters grow.
    Growth,
    /// An axum route behind four layers, beside the bare route. Needs Linux and wrk.
    Route,
}

fn main() -> Result<(), BoxError> {
    let benchmark = Benchmark::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; pass --release for figures that mean anything");
    }
    match benchmark {
        Benchmark::Layers(options) => layers::run(&options),
        Benchmark::Redis(options) => redis::run(&options),
        Benchmark::Growth => growth::run(),
        Benchmark::Route => route::run(),
    }
}
