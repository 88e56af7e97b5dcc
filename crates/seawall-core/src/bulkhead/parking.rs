//! The seats whose bodies are between reads.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::atomic::Ordering::SeqCst,
};

use crate::sync::{AtomicU64, Mutex};

const VACANT: u64 = 0;

/// When each such seat is forfeit, on its compartment's clock. A body that is never polled cannot
/// run a timer, so whoever needs its seat takes it once that time has come.
///
/// Seats with the same time are forfeit together, so they need not be told apart.
#[derive(Debug, Default)]
pub(super) struct Parking {
    /// Most bodies are read as soon as they are made, so one place without a lock serves most.
    first: AtomicU64,
    /// How many others are forfeit at each time.
    others: Mutex<BTreeMap<u64, usize>>,
}

impl Parking {
    /// `until` must not be [`VACANT`].
    #[inline]
    pub(super) fn park(&self, until: u64) {
        if !self.replace_first(VACANT, until) {
            *self.others.lock().entry(until).or_default() += 1;
        }
    }

    /// False if the seat was forfeit.
    #[inline]
    pub(super) fn leave(&self, until: u64) -> bool {
        self.replace_first(until, VACANT) || self.leave_others(until)
    }

    pub(super) fn next_forfeit(&self) -> Option<u64> {
        let first = Some(self.first.load(SeqCst)).filter(|until| *until != VACANT);
        first.into_iter().chain(self.others.lock().keys().next().copied()).min()
    }

    /// Takes away a seat whose time is up, if there is one.
    pub(super) fn forfeit_one(&self, now: u64) -> bool {
        while let Some(until) = self.next_forfeit().filter(|until| *until <= now) {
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
