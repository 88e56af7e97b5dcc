//! The cases that need no socket: the cost of one call through a layer.
//!
//! **Every figure includes the bare call**: making the request, `poll_ready`, `call`, an origin
//! that is pending once, and checking the answer. Nothing is subtracted, so a ratio understates the
//! difference between the layers themselves.
//!
//! - One driver serves both sides. It polls in a loop, with a waker that does nothing, in the
//!   context of a multi-thread tokio runtime. Timers are really set, but no task is scheduled.
//! - On two threads, each has a clone of one service, and both share the runtime. The figure is
//!   the time that a call takes on its thread, so a layer that scales perfectly shows no change.
//! - Settings are the defaults, with limits too high to reach. Calls go round 1,000 keys, except
//!   that a miss has a new key each time.
//! - A call fails the benchmark unless its answer is right and it reached the origin exactly once,
//!   or for a cache hit not at all.
//! - Allocations are those of seawall's whole call, counted in a run that is not timed.

pub(super) mod balance;
mod contest;
mod driver;
pub(super) mod http;
mod origin;
pub(super) mod plain;
#[cfg(test)]
mod tests;
pub(super) mod typed;

use std::{io, time::Duration};

use tokio::runtime::{Builder, Runtime};
use tower::BoxError;

pub(super) use self::contest::Contest;
use super::turns::Figures;

const ROUNDS: usize = 21;

pub(super) fn measure(
    build: impl FnOnce() -> Result<Contest, BoxError>,
    threads: usize,
    rounds: Option<usize>,
) -> Result<Figures, BoxError> {
    let runtime = busy_runtime()?;
    let _context = runtime.enter();
    build()?.measure(threads, rounds.unwrap_or(ROUNDS))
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
