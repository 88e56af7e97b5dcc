//! The scoreboard: what callers get with no layer, with seawall's defaults, and at best.

mod chart;
mod simulated;

use clap::Parser;
use tower::BoxError;

#[derive(Debug, Parser)]
struct Command {
    #[command(flatten)]
    options: simulated::Options,
}

fn main() -> Result<(), BoxError> {
    simulated::run(&Command::parse().options)
}
