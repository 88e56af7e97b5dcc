//! A cache's side of its shared store.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::{batch::Batch, generations::Registry, settings::Settings};
use crate::{
    store::{
        Backlog, CacheStore, Change, Digest, End, Event, Lease, Place, Reading, StoreError,
        StoreFuture, Target, Validity,
    },
    util::{counter::Counter, task::Alive, time::FOREVER},
};

/// A waiter for a lease that falls this far behind just looks again.
const EVENTS: usize = 256;
/// The most keys in one call to the store, so that each call ends within the store's timeout.
pub(super) const MAX_KEYS_PER_CALL: usize = 1000;

pub(super) struct Tier {
    name: Arc<str>,
    pub(super) store: Arc<dyn CacheStore>,
    pub(super) lease_time: Duration,
    pub(super) events: broadcast::Sender<Event>,
    pub(super) errors: Counter,
    pub(super) owner: Alive,
    pub(super) backlog: Arc<Backlog>,
    /// Leases that are yet to be given back. While there are any, a task is on its way to take them.
    abandoned: Mutex<Vec<(Place, Lease, End)>>,
    /// The first half of the name of every lease that this cache takes.
    id: Digest,
}

impl Tier {
    pub(super) fn new(
        name: Arc<str>,
        store: Arc<dyn CacheStore>,
        settings: &Settings,
        owner: Alive,
    ) -> Arc<Self> {
        let to = (name.clone(), store.clone());
        let backlog =
            Backlog::new(name.clone(), settings.max_backlog, owner.clone(), move |changes| {
                let (name, store) = to.clone();
                Box::pin(async move { store.apply(&name, &changes).await })
            });
        let (events, errors) = (broadcast::Sender::new(EVENTS), Counter::default());
        Arc::new(Self {
            name,
            store,
            lease_time: settings.lease.min(FOREVER),
            events,
            errors,
            owner,
            backlog,
            abandoned: Mutex::default(),
            id: Digest::unique(),
        })
    }

    pub(super) fn new_owner(&self) -> Digest {
        let mut owner = Digest::unique();
        owner.0[..8].copy_from_slice(&self.id.0[..8]);
        owner
    }

    pub(super) fn owns(&self, owner: Digest) -> bool {
        owner.0[..8] == self.id.0[..8]
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.backlog.is_empty()
    }

    pub(super) fn hear(&self, event: Event) {
        // An error only means that nobody waits for a lease.
        let _ = self.events.send(event);
    }

    pub(super) async fn counted<T>(&self, call: StoreFuture<'_, T>) -> Result<T, StoreError> {
        call.await.inspect_err(|error| {
            self.errors.increment();
            tracing::debug!(layer = &*self.name, %error, "shared tier passed over");
        })
    }

    pub(super) async fn read(
        &self,
        place: &Place,
        batch: Option<&Batch>,
    ) -> Result<(Reading, Validity), StoreError> {
        match batch {
            Some(batch) => batch.store.reads.ask(place.clone()).await,
            None => self.counted(self.store.read_with_expired(place)).await,
        }
    }

    /// Gives a lease back in the background, together with any others that are dropped with it.
    pub(super) fn abandon(self: &Arc<Self>, place: Place, lease: Lease) {
        let mut abandoned = self.abandoned.lock();
        abandoned.push((place, lease, End::Abandoned));
        if abandoned.len() > 1 {
            return;
        }
        drop(abandoned);
        let leases = Abandoned(Some(self.clone()));
        self.owner.spawn(leases.release());
    }

    /// Tells the store of invalidations that have been applied here.
    pub(super) async fn invalidate(
        &self,
        targets: &[Target],
        registry: &Registry,
    ) -> Result<(), StoreError> {
        let changes: Vec<_> = targets.iter().copied().map(Change::Invalidate).collect();
        let calls = Box::pin(async {
            for targets in targets.chunks(MAX_KEYS_PER_CALL) {
                self.store.invalidate_many(&self.name, targets).await?;
            }
            Ok(())
        });
        self.changing(&changes, registry, calls).await
    }

    /// Makes a call that tells the store of changes. If it fails or is dropped, that is done later.
    pub(super) async fn changing<T>(
        &self,
        changes: &[Change],
        registry: &Registry,
        call: StoreFuture<'_, T>,
    ) -> Result<T, StoreError> {
        /// The old values may have been read back from the store in the meantime.
        struct ApplyAgain<'a>(&'a Registry, &'a [Change]);

        impl Drop for ApplyAgain<'_> {
            fn drop(&mut self) {
                self.1.iter().for_each(|change| self.0.apply(*change));
            }
        }

        let _afterwards = ApplyAgain(registry, changes);
        self.backlog.covering(changes, self.counted(call)).await
    }
}

/// The duty to empty a tier's list of abandoned leases. If its task never runs, they just expire.
struct Abandoned(Option<Arc<Tier>>);

impl Abandoned {
    async fn release(mut self) {
        let Some(tier) = self.0.take() else { return };
        let mut leases = std::mem::take(&mut *tier.abandoned.lock()).into_iter();
        while leases.len() > 0 {
            // If this fails, they expire.
            _ = tier.store.release_many(leases.by_ref().take(MAX_KEYS_PER_CALL).collect()).await;
        }
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        self.0.iter().for_each(|tier| tier.abandoned.lock().clear());
    }
}
