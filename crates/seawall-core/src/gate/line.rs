//! The fair, bounded queue in front of a limiter or a bulkhead.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use crate::sync::{AtomicU64, AtomicUsize};

/// The bounds of a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queue {
    pub(crate) length: usize,
    pub(crate) max_wait: Duration,
}

/// Callers in order of arrival. Only the first may take what they wait for, and nothing is set
/// aside for any of them, so one that leaves has nothing to give back.
#[derive(Debug, Default)]
pub(crate) struct Line {
    waiting: AtomicUsize,
    cost: AtomicU64,
    /// tokio's mutex is first come, first served.
    front: Mutex<()>,
    /// The front of a second lane, which shares only the line's bound.
    express_front: Mutex<()>,
}

impl Line {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.waiting.load(SeqCst)
    }

    /// The summed cost of the calls that wait.
    pub(crate) fn cost(&self) -> u64 {
        self.cost.load(SeqCst)
    }

    /// Takes a place, unless `length` callers wait already.
    pub(crate) fn join(self: &Arc<Self>, length: usize, cost: u32) -> Option<Place> {
        self.waiting.fetch_update(SeqCst, SeqCst, |len| (len < length).then_some(len + 1)).ok()?;
        self.cost.fetch_add(cost.into(), SeqCst);
        Some(Place { line: self.clone(), cost, is_express: false })
    }
}

/// A place in a [`Line`], given up when dropped.
#[derive(Debug)]
pub(crate) struct Place {
    line: Arc<Line>,
    cost: u32,
    is_express: bool,
}

impl Place {
    /// Moves to the lane in which it waits only behind others that did the same.
    pub(crate) fn express(mut self) -> Self {
        self.is_express = true;
        self
    }

    /// Runs `acquire` on reaching the front. Gives `None` if `until` comes first.
    pub(crate) async fn wait<T>(
        self,
        until: Instant,
        acquire: impl Future<Output = T>,
    ) -> Option<T> {
        let in_turn = async {
            let front = if self.is_express { &self.line.express_front } else { &self.line.front };
            let _front = front.lock().await;
            acquire.await
        };
        timeout_at(until, in_turn).await.ok()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.line.cost.fetch_sub(self.cost.into(), SeqCst);
        self.line.waiting.fetch_sub(1, SeqCst);
    }
}
