//! The concurrent parts under shuttle's scheduler, through their public methods.
//!
//! Time stands still, so a caller that is never woken shows as a deadlock rather than a timeout.

mod breaker;
mod cache;
mod flights;
mod permits;

use std::task::{Context, Poll, Waker};

use shuttle::{
    Config, Runner,
    scheduler::{PctScheduler, RandomScheduler},
};
use tokio::runtime::{Builder, Runtime};

const SCHEDULES: usize = 2_000;
const SEED: u64 = 1;
/// The most switches, at just the wrong moment, that the second scheduler sets out to find.
const DEPTH: usize = 3;

/// Runs a scenario under many schedules. A failure prints the one that replays it.
fn explore(scenario: fn(&Runtime)) {
    let run = move || {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.unwrap();
        let _context = runtime.enter();
        scenario(&runtime);
    };
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(SEED, DEPTH, SCHEDULES), config).run(run);
}

/// Runs each piece of work on a thread of its own, and gives their results in order.
fn together<T: Send, const N: usize>(work: [&(dyn Fn() -> T + Sync); N]) -> [T; N] {
    shuttle::thread::scope(|scope| {
        work.map(|work| scope.spawn(work)).map(|thread| thread.join().unwrap())
    })
}

/// A caller that polls once, and gives up at any later moment.
fn give_up<T>(future: impl Future<Output = T>) -> Option<T> {
    let mut future = std::pin::pin!(future);
    let polled = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    shuttle::thread::yield_now();
    if let Poll::Ready(output) = polled { Some(output) } else { None }
}
