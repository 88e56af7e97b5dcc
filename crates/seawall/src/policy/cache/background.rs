//! Loads that go on with no caller, within bounds on their number and time.

use std::{collections::HashSet, hash::Hash, time::Duration};

use tokio::time::timeout;

use super::engine::Engine;
use crate::key::Digest;

/// A load that has lost its caller has this many times `refresh_timeout`, since it holds up no other.
const ABANDONED_LOAD_FACTOR: u32 = 3;

const REMEMBERED: usize = 4096;

/// Whether loads that lose their callers are worth finishing. One whose response cannot be shared
/// only takes the origin's time from callers who still wait.
#[derive(Debug, Default)]
pub(super) struct Waste {
    /// Of the latest load that has gone on.
    pub(super) was_in_vain: bool,
    /// The resources whose loads have lately been dropped. One that is asked for again goes on.
    dropped: HashSet<Digest>,
}

impl Waste {
    pub(super) fn drops(&mut self, resource: Digest) -> bool {
        if !self.was_in_vain || self.dropped.remove(&resource) {
            return false;
        }
        if self.dropped.len() == REMEMBERED {
            self.dropped.clear();
        }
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
