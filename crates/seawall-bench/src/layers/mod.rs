//! The cost of one call through each layer, beside a peer's.
//!
//! **Every figure includes the bare call**: making the request, `poll_ready`, `call`, an origin
//! that is pending once, and checking the answer. Nothing is subtracted, so a ratio understates the
//! difference between the layers themselves. The table also shows the bare call, timed with no
//! layer. A cache hit skips the origin, so it can cost less than that.
//!
//! - One driver serves both sides. It polls in a loop, with a waker that does nothing, in the
//!   context of a multi-thread tokio runtime. Timers are really set, but no task is scheduled.
//! - The sides take turns, and a figure is the median of a side's runs, after one to warm up.
//! - On two threads, each has a clone of one service, and both share the runtime. The figure is
//!   the time that a call takes on its thread, so a layer that scales perfectly shows no change.
//!   If the bare call slows down too, the threads lacked a core each and the row says little.
//! - Settings are the defaults, with limits too high to reach. Calls go round 1,000 keys.
//! - A call fails the benchmark unless its answer is right and it reached the origin exactly once,
//!   or for a cache hit not at all.
//! - Allocations are those of seawall's whole call, counted in a run that is not timed.

mod balance;
mod case;
mod contest;
mod driver;
mod http;
mod origin;
mod plain;
mod report;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    time::Duration,
};

use clap::{Args, ValueEnum};
use tokio::runtime::{Builder, Runtime};
use tower::BoxError;

use self::{case::Case, contest::Schedule, report::Row};

const SCHEDULE: Schedule = Schedule { rounds: 21, run_time: Duration::from_millis(15) };

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// The cases to run, or else all of them.
    cases: Vec<Case>,
    /// Print a line of JSON for each case and thread count, in place of the table.
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let runtime = busy_runtime()?;
    let _context = runtime.enter();
    let cases = if options.cases.is_empty() { Case::value_variants() } else { &options.cases };

    let mut out = io::stdout();
    if !options.json {
        writeln!(out, "{}", report::heading())?;
    }
    for &case in cases {
        for threads in [1, 2] {
            let figures = case
                .contest()
                .and_then(|contest| contest.measure(threads, SCHEDULE))
                .map_err(|error| format!("{case}: {error}"))?;
            let row = Row { case, threads, figures };
            writeln!(out, "{}", if options.json { row.json() } else { row.table_line() })?;
        }
    }
    Ok(())
}

/// A runtime that always has a timer due soon, as a busy server's has. On an idle one, setting a
/// timeout wakes the worker thread, and that system call would be most of what is measured.
fn busy_runtime() -> io::Result<Runtime> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
    runtime.spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    Ok(runtime)
}
