//! The fair, bounded queue in front of a limiter.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use crate::util::sync::{AtomicU64, AtomicUsize};

/// The bounds of a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueLimits {
    pub(crate) length: usize,
    pub(crate) max_wait: Duration,
}

/// Callers in order of arrival. Only the first may take what they wait for, and nothing is set
/// aside for any of them, so one that leaves has nothing to give back.
#[derive(Debug, Default)]
pub(crate) struct WaitQueue {
    waiting: AtomicUsize,
    cost: AtomicU64,
    /// tokio's mutex is first come, first served.
    front: Mutex<()>,
}

impl WaitQueue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.waiting.load(SeqCst)
    }

    /// The summed cost of the calls that wait.
    pub(crate) fn cost(&self) -> u64 {
        self.cost.load(SeqCst)
    }

    /// Takes a place, unless `length` callers wait already.
    pub(crate) fn join(self: &Arc<Self>, length: usize, cost: u32) -> Option<Waiter> {
        self.waiting.fetch_update(SeqCst, SeqCst, |len| (len < length).then_some(len + 1)).ok()?;
        self.cost.fetch_add(cost.into(), SeqCst);
        Some(Waiter { line: self.clone(), cost })
    }
}

/// A place in a [`WaitQueue`], given up when dropped.
#[derive(Debug)]
pub(crate) struct Waiter {
    line: Arc<WaitQueue>,
    cost: u32,
}

impl Waiter {
    /// Runs `acquire` on reaching the front. Gives `None` if `until` comes first.
    pub(crate) async fn wait<T>(
        self,
        until: Instant,
        acquire: impl Future<Output = T>,
    ) -> Option<T> {
        let in_turn = async {
            let _front = self.line.front.lock().await;
            acquire.await
        };
        timeout_at(until, in_turn).await.ok()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.line.cost.fetch_sub(self.cost.into(), SeqCst);
        self.line.waiting.fetch_sub(1, SeqCst);
    }
}
