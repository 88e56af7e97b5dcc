//! Noticing that the runtime itself is overloaded.
//!
//! Calls whose handlers hold their thread queue in the runtime, where no layer sees them. So a probe
//! task is put in that queue, and its wait is the scheduling delay, as in WeChat's DAGOR (Zhou et al.,
//! 2018). A refusal costs little, so while that delay stays long, calls beyond a round's worth are refused.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{runtime::Handle, task::yield_now, time::Instant};

use crate::util::time::{Epoch, nanos};

const PROBE_EVERY: Duration = Duration::from_millis(10);
/// A round of the run queue is late once it has taken this long and had this many calls. Fewer may
/// only be slow ones.
const LATE: Duration = Duration::from_millis(50);
const LATE_CALLS: u32 = 12;
/// A burst can keep so many rounds late, for this long.
const LASTING_ROUNDS: u32 = 2;
const LASTING: Duration = Duration::from_secs(1);
/// A round ends early whenever the runtime polls for I/O, so it takes this many in time to show that it has caught up.
const TIMELY_ROUNDS: u32 = 4;
const NONE: u64 = 0;

/// Times are nanoseconds on `epoch`.
#[derive(Debug)]
pub(super) struct RunQueue {
    epoch: Epoch,
    /// When the probe that is waiting was sent.
    probing_since: AtomicU64,
    next_probe: AtomicU64,
    calls: AtomicU32,
    late_rounds: AtomicU32,
    late_since: AtomicU64,
    timely_rounds: AtomicU32,
}

/// Ends the round even if its runtime shuts down first.
struct Probe(Arc<RunQueue>);

impl Drop for Probe {
    fn drop(&mut self) {
        self.0.end_round(self.0.nanos_at(Instant::now()));
    }
}

impl RunQueue {
    pub(super) fn new() -> Arc<Self> {
        let (probing_since, next_probe, calls, late_rounds, late_since, timely_rounds) =
            Default::default();
        Arc::new(Self {
            epoch: Epoch::now(),
            probing_since,
            next_probe,
            calls,
            late_rounds,
            late_since,
            timely_rounds,
        })
    }

    /// Counts a call, and says whether the runtime has no time for it.
    #[inline]
    pub(super) fn is_overloaded(self: &Arc<Self>, now: Instant) -> bool {
        let now = self.nanos_at(now);
        if self.probing_since.load(Relaxed) == NONE {
            if now >= self.next_probe.load(Relaxed) {
                self.probe(now);
            }
            return false;
        }
        self.calls.fetch_add(1, Relaxed);
        self.is_late(now)
            && self.late_rounds.load(Relaxed) >= LASTING_ROUNDS
            && now.saturating_sub(self.late_since.load(Relaxed)) >= nanos(LASTING)
    }

    #[cold]
    fn probe(self: &Arc<Self>, now: u64) {
        if let Ok(runtime) = Handle::try_current()
            && self.probing_since.compare_exchange(NONE, now, Relaxed, Relaxed).is_ok()
        {
            // A pause since the last round has let the runtime catch up.
            if now > self.next_probe.load(Relaxed) + nanos(LATE) {
                self.late_rounds.store(0, Relaxed);
            }
            self.calls.store(0, Relaxed);
            let probe = Probe(self.clone());
            // A new task runs next on tokio's threaded scheduler, and only a yield sends it to the back.
            runtime.spawn(async move {
                yield_now().await;
                drop(probe);
            });
        }
    }

    fn end_round(&self, now: u64) {
        if self.is_late(now) {
            self.timely_rounds.store(0, Relaxed);
            if self.late_rounds.fetch_add(1, Relaxed) == 0 {
                self.late_since.store(self.probing_since.load(Relaxed), Relaxed);
            }
        } else if self.timely_rounds.fetch_add(1, Relaxed) >= TIMELY_ROUNDS - 1 {
            self.late_rounds.store(0, Relaxed);
        }
        self.next_probe
            .store(now.max(self.probing_since.load(Relaxed) + nanos(PROBE_EVERY)), Relaxed);
        self.probing_since.store(NONE, Relaxed);
    }

    fn is_late(&self, now: u64) -> bool {
        now.saturating_sub(self.probing_since.load(Relaxed)) >= nanos(LATE)
            && self.calls.load(Relaxed) >= LATE_CALLS
    }

    fn nanos_at(&self, now: Instant) -> u64 {
        self.epoch.nanos_at(now).max(NONE + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each round has so many calls of this length, and gives how many it refused.
    async fn refused(queue: &Arc<RunQueue>, start: &mut Instant, calls: u32, each: u64) -> usize {
        let refused = (0..calls).filter(|_| {
            let is_refused = queue.is_overloaded(*start);
            *start += Duration::from_millis(if is_refused { 0 } else { each });
            is_refused
        });
        let refused = refused.count();
        tokio::time::advance(*start - Instant::now()).await;
        while queue.probing_since.load(Relaxed) != NONE {
            yield_now().await;
        }
        refused
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_run_queue_that_stays_long_has_calls_refused() {
        let (queue, mut now) = (RunQueue::new(), Instant::now());
        // A burst, slow handlers, an overload that outlasts one short round, and calm again.
        for (rounds, calls, each, is_shed) in [
            (1, 500, 10, false),
            (20, 5, 200, false),
            (9, 40, 10, true),
            (1, 5, 10, false),
            (1, 40, 10, true),
            (4, 5, 10, false),
            (1, 90, 10, false),
        ] {
            let mut last = 0;
            for _ in 0..rounds {
                last = refused(&queue, &mut now, calls, each).await;
            }
            assert_eq!(last > 0, is_shed, "{calls} calls of {each} ms");
        }
    }
}
