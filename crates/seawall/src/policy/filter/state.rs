//! A filter's bits, here or in a store.
//!
//! A shared filter keeps a copy of the bits that it has seen set. Bits are only cleared by a
//! rebuild, so a key that the copy has is admitted with no round trip. Only the store can refuse.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::RwLock;
use seawall_core::{Rejection, admission::Decision};

use super::bits::{Bitmap, Inserts, positions};
use crate::{
    key::Digest,
    store::{Backlog, Change, FilterShape, FilterStore, Lookup, StoreError, Target},
    util::{
        counter::Counter,
        task::{Alive, KeepAlive},
    },
};

/// How many inserts are kept for a store that cannot be reached. Past that, it is unloaded.
const MAX_BACKLOG: usize = 10_000;

/// The state of a [`KeyFilter`](super::KeyFilter).
pub(crate) struct FilterState {
    pub(super) shape: FilterShape,
    pub(super) local: RwLock<LocalFilter>,
    pub(super) shared: Option<SharedFilter>,
    pub(super) refused: Counter,
}

pub(super) struct LocalFilter {
    pub(super) live: Bitmap,
    /// For a shared filter, the store has them.
    pub(super) inserts: Option<Inserts>,
    /// Zero until the first rebuild.
    pub(super) generation: u64,
}

pub(super) struct SharedFilter {
    pub(super) store: Arc<dyn FilterStore>,
    pub(super) backlog: Arc<Backlog>,
    was_loaded: AtomicBool,
    _alive: KeepAlive,
}

impl SharedFilter {
    fn new(shape: &FilterShape, store: Arc<dyn FilterStore>) -> Self {
        let ((alive, owner), to) = (Alive::new(), (shape.clone(), store.clone()));
        let backlog = Backlog::new(shape.name.clone(), MAX_BACKLOG, owner, move |changes| {
            let (shape, store) = to.clone();
            Box::pin(async move {
                let mut bits = Vec::new();
                for change in changes {
                    let Target::Resource(key) = change.target() else {
                        return store.unload(&shape).await;
                    };
                    bits.extend(positions(&shape, key));
                }
                store.insert(&shape, &bits).await
            })
        });
        Self { store, backlog, was_loaded: AtomicBool::new(false), _alive: alive }
    }
}

impl FilterState {
    pub(super) fn new(shape: FilterShape, store: Option<Arc<dyn FilterStore>>) -> Self {
        let inserts = store.is_none().then(|| Inserts::new(&shape));
        Self {
            local: RwLock::new(LocalFilter { live: Bitmap::empty(&shape), inserts, generation: 0 }),
            shared: store.map(|store| SharedFilter::new(&shape, store)),
            refused: Counter::default(),
            shape,
        }
    }

    pub(super) async fn may_exist(self: Arc<Self>, key: Digest) -> bool {
        if let Some(answer) = self.answer_here(key) {
            return answer;
        }
        let Lookup::Loaded { present, generation } = self.look_up(key).await else { return true };
        if present || self.local.read().generation != generation {
            let mut local = self.local.write();
            if std::mem::replace(&mut local.generation, generation) != generation {
                local.live.0.fill(0);
            }
            local.live.set(positions(&self.shape, key).filter(|_| present));
        }
        self.counted(present)
    }

    pub(super) async fn insert(self: Arc<Self>, key: Digest) -> Result<(), StoreError> {
        let bits: Vec<_> = positions(&self.shape, key).collect();
        {
            let LocalFilter { live, inserts, .. } = &mut *self.local.write();
            inserts
                .iter_mut()
                .map(|inserts| &mut inserts.recent)
                .chain([live])
                .for_each(|bitmap| bitmap.set(bits.iter().copied()));
        }
        let Some(SharedFilter { store, backlog, .. }) = &self.shared else { return Ok(()) };
        backlog
            .covering(
                &[Change::Invalidate(Target::Resource(key))],
                store.insert(&self.shape, &bits),
            )
            .await
    }

    pub(super) async fn is_loaded(&self) -> bool {
        match self.shared {
            Some(_) => self.look_up(Digest::default()).await != Lookup::Unloaded,
            None => self.local.read().generation > 0,
        }
    }

    /// `None` if the store must be asked.
    fn answer_here(&self, key: Digest) -> Option<bool> {
        let local = self.local.read();
        let present = local.live.has(positions(&self.shape, key));
        match self.shared {
            Some(_) => present.then_some(true),
            None => Some(self.counted(present || local.generation == 0)),
        }
    }

    async fn look_up(&self, key: Digest) -> Lookup {
        let Some(shared) = self.shared.as_ref().filter(|shared| shared.backlog.is_empty()) else {
            return Lookup::Unloaded;
        };
        let bits: Vec<_> = positions(&self.shape, key).collect();
        let Ok(lookup) = shared.store.look_up(&self.shape, &bits).await else {
            return Lookup::Unloaded;
        };
        if shared.was_loaded.swap(lookup != Lookup::Unloaded, Relaxed) && lookup == Lookup::Unloaded
        {
            tracing::warn!(
                layer = &*self.shape.name,
                "key filter admits every key until it is rebuilt"
            );
        }
        lookup
    }

    fn counted(&self, may_exist: bool) -> bool {
        if !may_exist {
            self.refused.increment();
        }
        may_exist
    }

    /// A request with no key passes.
    pub(super) fn admit(self: &Arc<Self>, key: Option<Digest>) -> Decision<()> {
        let decide = |may_exist: bool| if may_exist { Ok(()) } else { Err(Rejection::KnownAbsent) };
        let Some(key) = key else { return Decision::Admit(()) };
        if let Some(answer) = self.answer_here(key) {
            return decide(answer).into();
        }
        let answer = self.clone().may_exist(key);
        Decision::Wait(Box::pin(async move { Ok(decide(answer.await)?) }))
    }
}

impl fmt::Debug for FilterState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FilterState").field("shape", &self.shape).finish_non_exhaustive()
    }
}
