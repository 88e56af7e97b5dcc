//! How the time of one operation, and memory, grow with the size of the input.
//!
//! Each case runs on one thread, and nothing is sent over a network.

mod balance;
mod cache;
mod guards;
mod http;
mod http_cache;
mod limit;
mod list;
mod memory;
mod stack;
mod timing;

use std::{io, thread};

use clap::Args;
use tokio::runtime::{Builder, Runtime};
use tower::BoxError;
use wildmatch::WildMatch;

use self::{list::Case, timing::Timed};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Run only the cases whose names match this, in which `*` stands for any text. Memory is then
    /// not measured.
    cases: Option<String>,
}

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let wanted = WildMatch::new(options.cases.as_deref().unwrap_or("*"));
    let mut cases = list::cases();
    cases.retain(|case| wanted.matches(case.name));
    if cases.is_empty() {
        return Err(format!("no case matches `{wanted}`").into());
    }
    println!("| Case | Usual size | Time | Ten times the size | Time | Growth |");
    println!("|---|--:|--:|--:|--:|--:|");
    for case in cases {
        println!("{}", row(&case).map_err(|error| format!("{}: {error}", case.name))?);
    }
    if options.cases.is_none() { memory::print(&runtime()?) } else { Ok(()) }
}

fn row(case @ Case { name, usual_size, .. }: &Case) -> Result<String, BoxError> {
    let large_size = 10 * usual_size;
    let (usual, large) = (time_alone(case, *usual_size)?, time_alone(case, large_size)?);
    let growth = large.div_duration_f64(usual);
    Ok(format!(
        "| {name} | {usual_size} | {usual:.1?} | {large_size} | {large:.1?} | {growth:.1}× |"
    ))
}

/// A new thread and runtime have no tasks or thread-local state from the case before.
fn time_alone(case: &Case, size: u32) -> Timed {
    let time = || runtime()?.block_on((case.time)(size));
    thread::scope(|scope| scope.spawn(time).join()).map_err(|_| "it panicked")?
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_time().build()
}
