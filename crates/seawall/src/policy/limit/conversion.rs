//! Telling a shared store of a new quota, or of debts that it has lost.
//!
//! A store learns of one from a key's next call. An idle key would meanwhile refill, and be
//! forgotten, at the old rate. So each instance makes a call of no cost for the keys that it knows.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use tokio::{runtime::Handle, task::JoinSet};

use crate::{
    key::KeyId,
    store::{BucketUpdate, LimitStore},
};

/// How many calls to the store a conversion has under way at once.
const LANES: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Conversion {
    /// Keeps a store's answer in the old quota out of buckets that are going over to the new.
    pub(super) changing: RwLock<()>,
    runtime: OnceLock<Handle>,
    lanes: Mutex<JoinSet<()>>,
}

impl Conversion {
    /// Notes the runtime of the limiter's calls, since a new quota may come from any thread.
    pub(super) fn note_runtime(&self) {
        self.runtime.get_or_init(Handle::current);
    }

    /// This thread's runtime, or else that one.
    pub(super) fn runtime(&self) -> Option<Handle> {
        Handle::try_current().ok().or_else(|| self.runtime.get().cloned())
    }

    /// Sends an update for each key in the background, in place of any earlier conversion.
    pub(super) fn start(
        &self,
        store: &Arc<dyn LimitStore>,
        keys: Vec<Option<KeyId>>,
        update: impl Fn(Option<KeyId>) -> Option<BucketUpdate> + Clone + Send + 'static,
    ) {
        let Some(runtime) = self.runtime.get() else { return };
        let (keys, mut lanes) = (Arc::new(Mutex::new(keys)), JoinSet::new());
        for _ in 0..LANES {
            let (store, keys) = (store.clone(), keys.clone());
            let (next, update) = (move || keys.lock().pop(), update.clone());
            // A store logs its own faults, and one that is down is not asked again for every key.
            let lane = async move {
                while let Some(key) = next()
                    && let Some(update) = update(key)
                    && store.send(&[update]).await.is_ok()
                {}
            };
            lanes.spawn_on(lane, runtime);
        }
        *self.lanes.lock() = lanes;
    }
}
