//! A cache's side of its shared store: counting faults, and owing it invalidations.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::broadcast, time::sleep};

use super::{
    engine::Alive,
    marks::Registry,
    settings::Settings,
    store::{Event, Store, StoreError, StoreFuture, Target},
};
use crate::counter::Counter;

const RETRY_BACKLOG_EVERY: Duration = Duration::from_millis(250);
/// A waiter for a lease that falls this far behind just looks again.
const EVENTS: usize = 256;

pub(super) struct Tier {
    name: Arc<str>,
    pub(super) store: Arc<dyn Store>,
    pub(super) lease_time: Duration,
    pub(super) events: broadcast::Sender<Event>,
    pub(super) errors: Counter,
    pub(super) owner: Alive,
    /// The invalidations that have not reached the store. Present while a task delivers them.
    backlog: Mutex<Option<HashSet<Target>>>,
    max_backlog: usize,
}

impl Tier {
    pub(super) fn new(
        name: Arc<str>,
        store: Arc<dyn Store>,
        settings: &Settings,
        owner: Alive,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            store,
            lease_time: settings.lease,
            events: broadcast::Sender::new(EVENTS),
            errors: Counter::default(),
            owner,
            backlog: Mutex::new(None),
            max_backlog: settings.max_backlog,
        })
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.backlog.lock().is_none()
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

    /// Makes a call that invalidates `target`. If it fails or is dropped, the target is owed.
    pub(super) async fn invalidating<T>(
        self: &Arc<Self>,
        target: Target,
        registry: &Registry,
        call: StoreFuture<'_, T>,
    ) -> Result<T, StoreError> {
        struct Pending<'a> {
            owed_to: Option<&'a Arc<Tier>>,
            registry: &'a Registry,
            target: Target,
        }

        impl Drop for Pending<'_> {
            fn drop(&mut self) {
                if let Some(tier) = self.owed_to {
                    tier.owe(self.target);
                }
                // The old value may have been read back from the store in the meantime.
                self.registry.strike(self.target);
            }
        }

        let mut pending = Pending { owed_to: Some(self), registry, target };
        self.counted(call).await.inspect(|_| pending.owed_to = None)
    }

    fn owe(self: &Arc<Self>, target: Target) {
        let mut backlog = self.backlog.lock();
        let first = backlog.is_none();
        let owed = backlog.get_or_insert_default();
        if !owed.contains(&Target::Everything) {
            owed.insert(target);
        }
        if target == Target::Everything || owed.len() > self.max_backlog {
            *owed = HashSet::from([Target::Everything]);
        }
        drop(backlog);
        if first {
            tracing::warn!(layer = &*self.name, "invalidations are kept until the store is back");
            self.owner.spawn(self.clone().deliver_backlog());
        }
    }

    async fn deliver_backlog(self: Arc<Self>) {
        while let Some(target) = self.next_owed() {
            if self.store.invalidate(&self.name, target).await.is_err() {
                self.owe(target);
                sleep(RETRY_BACKLOG_EVERY).await;
            }
        }
        tracing::info!(layer = &*self.name, "kept invalidations have reached the store");
    }

    /// Trusts the store again once nothing is owed.
    fn next_owed(&self) -> Option<Target> {
        let mut backlog = self.backlog.lock();
        let next = backlog.as_mut()?.extract_if(|_| true).next();
        if next.is_none() {
            *backlog = None;
        }
        next
    }
}
