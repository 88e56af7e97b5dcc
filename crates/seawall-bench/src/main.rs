//! Benchmarks of seawall beside the crates that a user might choose instead.

mod growth;
mod peers;
mod redis;

use std::process::ExitCode;

use clap::Parser;

/// Benchmarks of seawall. Build with --release, and run on an idle machine.
#[derive(Debug, Parser)]
enum Benchmark {
    /// Each feature beside its peer, as a table in Markdown. Some cases need Linux, wrk, nginx,
    /// haproxy or redis-server.
    Peers(peers::Options),
    /// Redis frozen under load, and the shared limiter's rate. Starts its own Redis server.
    Redis(redis::Options),
    /// Each feature at its usual size and at ten times that, as a table in Markdown, and then memory.
    Growth(growth::Options),
}

fn main() -> ExitCode {
    let benchmark = Benchmark::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; pass --release for figures that mean anything");
    }
    let ran = match benchmark {
        Benchmark::Peers(options) => peers::run(&options),
        Benchmark::Redis(options) => redis::run(&options),
        Benchmark::Growth(options) => growth::run(&options),
    };
    ran.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
