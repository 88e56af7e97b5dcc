//! The permits whose bodies are between reads.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::atomic::Ordering::SeqCst,
};

use crate::util::sync::{AtomicU64, Mutex};

const VACANT: u64 = 0;

/// When each such permit is reclaimed, on its compartment's clock. A body that is never polled cannot
/// run a timer, so whoever needs its permit takes it once that time has come.
///
/// Permits with the same time are reclaimed together, so they need not be told apart.
#[derive(Debug, Default)]
pub(super) struct IdleReaders {
    /// Most bodies are read as soon as they are made, so one place without a lock serves most.
    first: AtomicU64,
    /// How many others are reclaimed at each time.
    others: Mutex<BTreeMap<u64, usize>>,
}

impl IdleReaders {
    /// `until` must not be [`VACANT`].
    #[inline]
    pub(super) fn mark_idle(&self, until: u64) {
        if !self.replace_first(VACANT, until) {
            *self.others.lock().entry(until).or_default() += 1;
        }
    }

    /// False if the permit was reclaimed.
    #[inline]
    pub(super) fn leave(&self, until: u64) -> bool {
        self.replace_first(until, VACANT) || self.leave_others(until)
    }

    pub(super) fn next_reclaim(&self) -> Option<u64> {
        let first = Some(self.first.load(SeqCst)).filter(|until| *until != VACANT);
        first.into_iter().chain(self.others.lock().keys().next().copied()).min()
    }

    /// Takes away a permit whose time is up, if there is one.
    pub(super) fn reclaim_one(&self, now: u64) -> bool {
        while let Some(until) = self.next_reclaim().filter(|until| *until <= now) {
            if self.leave(until) {
                return true;
            }
        }
        false
    }

    #[inline]
    fn replace_first(&self, old: u64, new: u64) -> bool {
        self.first.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    fn leave_others(&self, until: u64) -> bool {
        match self.others.lock().entry(until) {
            Entry::Vacant(_) => return false,
            Entry::Occupied(last) if *last.get() == 1 => _ = last.remove(),
            Entry::Occupied(several) => *several.into_mut() -= 1,
        }
        true
    }
}

#[cfg(test)]
mod tests;
