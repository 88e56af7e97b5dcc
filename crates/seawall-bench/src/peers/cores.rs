//! Keeps work on one core. Left to itself, the system may run two short threads on the same one.

use std::{
    panic::resume_unwind,
    thread::{self, Scope, ScopedJoinHandle},
};

/// For what is timed.
pub(super) const TIMED: usize = 0;
/// For the load, the origin and Redis.
pub(super) const OTHER: usize = 1;

/// Starts a thread on the `core`th of this thread's cores. What that starts stays there too.
pub(super) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    core: usize,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    scope.spawn(move || {
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        cores.into_iter().cycle().nth(core).map(core_affinity::set_for_current);
        work()
    })
}

pub(super) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// As [`spawn`], and waits for the result.
pub(super) fn run<T: Send>(core: usize, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| join(spawn(scope, core, work)))
}
