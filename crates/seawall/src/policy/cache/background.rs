//! Loads that go on with no caller, within bounds on their number and time.

use std::{collections::HashSet, hash::Hash, time::Duration};

use tokio::time::timeout;

use super::engine::Engine;
use crate::key::Digest;

/// A load that has lost its caller has this many times `refresh_timeout`, since it holds up no other.
const ABANDONED_LOAD_FACTOR: u32 = 3;

/// After a load has gone on in vain, so many that only their own callers want are dropped.
const DROPPED_AFTER_WASTE: u32 = 16;
const REMEMBERED: usize = 4096;

/// Whether loads that lose their callers are worth finishing. One whose response cannot be shared
/// only takes the origin's time from callers who still wait.
#[derive(Debug, Default)]
pub(super) struct Waste {
    drops_left: u32,
    /// The resources whose loads have lately been dropped. One that is asked for again goes on.
    dropped: HashSet<Digest>,
}

impl Waste {
    pub(super) fn note(&mut self, was_in_vain: bool) {
        self.drops_left = if was_in_vain { DROPPED_AFTER_WASTE } else { 0 };
    }

    pub(super) fn drops(&mut self, resource: Digest) -> bool {
        if self.drops_left == 0 || self.dropped.remove(&resource) {
            return false;
        }
        if self.dropped.len() == REMEMBERED {
            self.dropped.clear();
        }
        self.drops_left -= 1;
        self.dropped.insert(resource)
    }
}

/// Why a load has no caller. Of several that run as one, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Background {
    Refresh,
    /// Its caller has left, or has been given a stale value.
    Abandoned,
}

impl<K, V> Engine<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// How long such a load may take.
    pub(super) fn time_for(&self, kind: Background) -> Duration {
        let refresh_timeout = self.settings.load().refresh_timeout;
        match kind {
            Background::Refresh => refresh_timeout,
            Background::Abandoned => refresh_timeout.saturating_mul(ABANDONED_LOAD_FACTOR),
        }
    }

    /// Lets a load go on in a task, unless too many of its kind do.
    pub(super) fn detach(&self, kind: Background, load: impl Future + Send + 'static) {
        let permits = match kind {
            Background::Refresh => &self.refreshes,
            Background::Abandoned => &self.abandoned,
        };
        let Ok(permit) = permits.clone().try_acquire_owned() else {
            return tracing::debug!(layer = &*self.name, "no refresh: `max_refreshes` are running");
        };
        let load = timeout(self.time_for(kind), load);
        self.owner.spawn(async move {
            let _ = load.await;
            drop(permit);
        });
    }
}
