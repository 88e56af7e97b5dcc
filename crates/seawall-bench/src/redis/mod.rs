//! What a frozen Redis does to requests, and how fast a shared limiter decides.
//!
//! Each case starts a server of its own on loopback. [`frozen`] and [`limiter`] give the methods.

mod fleet;
mod frozen;
mod limiter;
mod report;
mod server;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    time::Duration,
};

use clap::{Args, ValueEnum};
use seawall_testkit::secs;
use tokio::runtime::Runtime;
use tower::BoxError;

use self::report::Report;

const FREEZE: frozen::Schedule =
    frozen::Schedule { before: secs(2), frozen: secs(60), after: secs(12) };
const RACE: limiter::Schedule = limiter::Schedule { rounds: 9, calls_each: 1_500 };

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Case {
    Frozen,
    Limiter,
}

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// The cases to run, or else both.
    cases: Vec<Case>,
    /// Print a line of JSON for each case, in place of the tables.
    #[arg(long)]
    json: bool,
    /// Run the frozen case with this deadline for Redis commands, in place of the default.
    #[arg(long = "deadline-ms", value_name = "MS", value_parser = milliseconds)]
    deadline: Option<Duration>,
}

fn milliseconds(text: &str) -> Result<Duration, std::num::ParseIntError> {
    text.parse().map(Duration::from_millis)
}

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let runtime = Runtime::new()?;
    let cases = if options.cases.is_empty() { Case::value_variants() } else { &options.cases };
    for case in cases {
        let report: Box<dyn Report> = match case {
            Case::Frozen => Box::new(runtime.block_on(frozen::measure(FREEZE, options.deadline))?),
            Case::Limiter => Box::new(runtime.block_on(limiter::measure(RACE))?),
        };
        writeln!(io::stdout(), "{}", if options.json { report.json() } else { report.table() })?;
    }
    Ok(())
}

/// The upper of the middle two, if there are two.
fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    let middle = values.len() / 2;
    values.into_iter().nth(middle)
}
