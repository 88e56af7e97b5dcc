//! Expiring a resource after a write that may or may not have changed it.

use std::{hash::Hash, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::engine::Engine;
use crate::store::Change;

/// A write that got no answer may land later, after the resource has been loaded again. So the
/// resource expires once more after each of these pauses.
const LATE_EXPIRIES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(25)];
/// How many such writes are followed up at once.
pub(super) const MAX_LATE_WRITES: usize = 8192;

impl<K, V> Engine<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Expires the key here at once. The future tells the shared store.
    pub(super) fn expire(self: &Arc<Self>, key: &K) -> impl Future<Output = ()> + use<K, V> {
        let (engine, change) = (self.clone(), Change::Expire(self.resource(key)));
        self.registry.apply(change);
        self.expire_later(change);
        // A change that fails is kept, counted and logged.
        async move { drop(engine.publish(change).await) }
    }

    /// For a write that failed. A flood of those must leave room for the writes that got no answer.
    pub(super) fn expire_soon(self: &Arc<Self>, key: &K) {
        if self.late_writes.available_permits() > MAX_LATE_WRITES / 2 {
            self.expire_later(Change::Expire(self.resource(key)));
        }
    }

    fn expire_later(self: &Arc<Self>, change: Change) {
        if let Ok(permit) = self.late_writes.clone().try_acquire_owned() {
            let engine = self.clone();
            self.owner.spawn(async move {
                for pause in LATE_EXPIRIES {
                    sleep(pause).await;
                    engine.apply(change);
                    let _ = engine.publish(change).await;
                }
                drop(permit);
            });
        }
    }
}
