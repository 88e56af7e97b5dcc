//! Runs seawall's service and its peer's, on one thread or several.

use std::{
    ops::Range,
    sync::{
        Barrier,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use tokio::{runtime::Handle, time::Instant};
use tower::BoxError;

use super::driver::{Caller, Expect, KEYS};
use crate::peers::{
    cores,
    turns::{self, Figures},
};

/// A run lasts a set time, so that no thread finishes early and leaves another alone.
const RUN_TIME: Duration = Duration::from_millis(15);

/// The same origin behind seawall and behind a peer.
pub(crate) struct Contest {
    pub(super) seawall: Box<dyn Caller>,
    pub(super) peer: Box<dyn Caller>,
    pub(super) expect: Expect,
}

impl Contest {
    /// Must be called in the context of a runtime.
    pub(super) fn measure(mut self, threads: usize, rounds: usize) -> Result<Figures, BoxError> {
        // Caches are filled first, so that a hit finds its entry and a miss evicts one.
        for caller in [&mut self.seawall, &mut self.peer] {
            match self.expect {
                Expect::Hit => caller.call_each(0..KEYS, Expect::Admitted)?,
                Expect::Miss => caller.call_each(unseen_keys(4 * KEYS), Expect::Miss)?,
                Expect::Admitted | Expect::AdmittedAlone => {}
            }
        }
        let run = Run { threads, expect: self.expect };
        let sides = [&*self.seawall, &*self.peer];
        let figures = turns::take(rounds, sides, |side| run.per_call(*side, nanoseconds))?;
        Ok(Figures { allocations: Some(run.per_call(&*self.seawall, allocations)?), ..figures })
    }
}

/// Does some work, and says what it cost.
type Meter = fn(&mut dyn FnMut()) -> f64;

fn nanoseconds(work: &mut dyn FnMut()) -> f64 {
    let start = Instant::now();
    // Counting would slow whichever side allocates more.
    allocation_counter::opt_out(work);
    start.elapsed().as_nanos() as f64
}

fn allocations(work: &mut dyn FnMut()) -> f64 {
    allocation_counter::measure(work).count_total as f64
}

#[derive(Clone, Copy)]
struct Run {
    threads: usize,
    expect: Expect,
}

impl Run {
    fn per_call(self, caller: &dyn Caller, meter: Meter) -> Result<f64, BoxError> {
        let (runtime, start) = (&Handle::current(), &Barrier::new(self.threads));
        thread::scope(|scope| {
            let spawn = |thread: usize| {
                let mut caller = caller.share();
                cores::spawn(scope, thread, move || {
                    let _context = runtime.enter();
                    let mut calls = Ok(0);
                    start.wait();
                    let cost = meter(&mut || calls = self.call_on(thread, &mut *caller));
                    calls.map(|calls| (cost, calls))
                })
            };
            let (mut total_cost, mut total_calls) = (0.0, 0);
            for thread in (0..self.threads).map(spawn).collect::<Vec<_>>() {
                let (cost, calls) = cores::join(thread)?;
                total_cost += cost;
                total_calls += calls;
            }
            Ok(total_cost / total_calls as f64)
        })
    }

    /// Goes round the keys until the time is up, and says how many calls that made.
    fn call_on(self, thread: usize, caller: &mut dyn Caller) -> Result<usize, BoxError> {
        let (start, mut calls) = (Instant::now(), 0);
        while calls == 0 || start.elapsed() < RUN_TIME {
            for keys in self.next_keys(thread) {
                calls += keys.len();
                caller.call_each(keys, self.expect)?;
            }
        }
        Ok(calls)
    }

    /// Each thread starts at a key of its own, so that they do not go round in step.
    fn next_keys(self, thread: usize) -> [Range<u32>; 2] {
        let share = KEYS / self.threads as u32;
        let first = share * thread as u32;
        match self.expect {
            Expect::AdmittedAlone => [first..first + share, 0..0],
            Expect::Admitted | Expect::Hit => [first..KEYS, 0..first],
            Expect::Miss => [unseen_keys(KEYS), 0..0],
        }
    }
}

fn unseen_keys(count: u32) -> Range<u32> {
    static NEXT: AtomicU32 = AtomicU32::new(KEYS);
    let first = NEXT.fetch_add(count, Relaxed);
    first..first + count
}
