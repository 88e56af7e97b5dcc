//! Times seawall, its peer and the bare call in turns.

use std::{ops::Range, panic::resume_unwind, sync::Barrier, thread, time::Duration};

use tokio::{runtime::Handle, time::Instant};
use tower::BoxError;

use super::driver::{Caller, Expect, KEYS};

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) rounds: usize,
    pub(super) run_time: Duration,
}

/// The same origin behind seawall, behind a peer, and behind nothing.
pub(super) struct Contest {
    pub(super) seawall: Box<dyn Caller>,
    pub(super) peer: Box<dyn Caller>,
    pub(super) bare: Box<dyn Caller>,
    pub(super) expect: Expect,
}

/// Costs for each call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Figures {
    pub(super) seawall_ns: f64,
    pub(super) peer_ns: f64,
    pub(super) bare_ns: f64,
    pub(super) allocations: f64,
}

impl Contest {
    /// Must be called in the context of a runtime.
    pub(super) fn measure(
        mut self,
        threads: usize,
        schedule: Schedule,
    ) -> Result<Figures, BoxError> {
        if self.expect == Expect::Hit {
            self.seawall.call_each(0..KEYS, Expect::Admitted)?;
            self.peer.call_each(0..KEYS, Expect::Admitted)?;
        }
        let side = |name, caller, expect| Side { name, caller, expect, threads, schedule };
        let sides = [
            side("seawall", self.seawall, self.expect),
            side("peer", self.peer, self.expect),
            side("bare", self.bare, Expect::Admitted),
        ];
        for side in &sides {
            side.per_call(nanoseconds)?;
        }

        let mut times = [const { Vec::new() }; 3];
        for round in 0..schedule.rounds {
            // Each side goes first as often as the others.
            for turn in (0..sides.len()).map(|turn| (turn + round) % sides.len()) {
                times[turn].push(sides[turn].per_call(nanoseconds)?);
            }
        }
        let [seawall_ns, peer_ns, bare_ns] = times.map(median);
        let [seawall, ..] = sides;
        Ok(Figures { seawall_ns, peer_ns, bare_ns, allocations: seawall.per_call(allocations)? })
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

struct Side {
    name: &'static str,
    caller: Box<dyn Caller>,
    expect: Expect,
    threads: usize,
    schedule: Schedule,
}

impl Side {
    /// One run. It lasts a set time, so that no thread finishes early and leaves another alone.
    fn per_call(&self, meter: Meter) -> Result<f64, BoxError> {
        let (runtime, start) = (&Handle::current(), &Barrier::new(self.threads));
        let (expect, run_time) = (self.expect, self.schedule.run_time);
        let cores = core_affinity::get_core_ids().ok_or("cannot list the processor's cores")?;
        thread::scope(|scope| {
            let spawn = |thread: usize| {
                let core = cores[thread % cores.len()];
                let (mut caller, keys) = (self.caller.share(), self.keys_of(thread));
                scope.spawn(move || {
                    // Left to itself, the system may run two such short threads on one core.
                    core_affinity::set_for_current(core);
                    let _context = runtime.enter();
                    let mut calls = Ok(0);
                    start.wait();
                    let cost =
                        meter(&mut || calls = call_for(run_time, &mut *caller, &keys, expect));
                    calls.map(|calls| (cost, calls))
                })
            };
            let (mut total_cost, mut total_calls) = (0.0, 0);
            for thread in (0..self.threads).map(spawn).collect::<Vec<_>>() {
                let result = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
                let (cost, calls) = result.map_err(|error| format!("{}: {error}", self.name))?;
                total_cost += cost;
                total_calls += calls;
            }
            Ok(total_cost / total_calls as f64)
        })
    }

    /// Each thread starts at a key of its own, so that they do not go round in step.
    fn keys_of(&self, thread: usize) -> [Range<u32>; 2] {
        let share = KEYS / self.threads as u32;
        let first = share * thread as u32;
        match self.expect {
            Expect::AdmittedAlone => [first..first + share, 0..0],
            Expect::Admitted | Expect::Hit => [first..KEYS, 0..first],
        }
    }
}

/// Goes round the keys until the time is up, and says how many calls that made.
fn call_for(
    time: Duration,
    caller: &mut dyn Caller,
    keys: &[Range<u32>],
    expect: Expect,
) -> Result<usize, BoxError> {
    let (start, mut calls) = (Instant::now(), 0);
    while calls == 0 || start.elapsed() < time {
        for keys in keys {
            caller.call_each(keys.clone(), expect)?;
            calls += keys.len();
        }
    }
    Ok(calls)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
