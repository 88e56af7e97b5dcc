//! A cache's side of its shared store.

use std::{sync::Arc, time::Duration};

use tokio::sync::broadcast;

use super::{generations::Registry, settings::Settings};
use crate::{
    store::{Backlog, CacheStore, Change, Digest, Event, StoreError, StoreFuture},
    util::{counter::Counter, task::Alive, time::FOREVER},
};

/// A waiter for a lease that falls this far behind just looks again.
const EVENTS: usize = 256;

pub(super) struct Tier {
    name: Arc<str>,
    pub(super) store: Arc<dyn CacheStore>,
    pub(super) lease_time: Duration,
    pub(super) events: broadcast::Sender<Event>,
    pub(super) errors: Counter,
    pub(super) owner: Alive,
    pub(super) backlog: Arc<Backlog>,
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

    /// Makes a call that tells the store of a change. If it fails or is dropped, that is done later.
    pub(super) async fn changing<T>(
        &self,
        change: Change,
        registry: &Registry,
        call: StoreFuture<'_, T>,
    ) -> Result<T, StoreError> {
        /// The old value may have been read back from the store in the meantime.
        struct ApplyAgain<'a>(&'a Registry, Change);

        impl Drop for ApplyAgain<'_> {
            fn drop(&mut self) {
                self.0.apply(self.1);
            }
        }

        let _afterwards = ApplyAgain(registry, change);
        self.backlog.covering(change, self.counted(call)).await
    }
}
