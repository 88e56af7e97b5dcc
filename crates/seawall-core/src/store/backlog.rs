//! Changes that a store has missed, kept until it is back.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{StoreError, Target};
use crate::{BoxFuture, task::Alive};

const RETRY_EVERY: Duration = Duration::from_millis(250);

type Deliver = dyn Fn(Target) -> BoxFuture<Result<(), StoreError>> + Send + Sync;

/// Past its limit, all that it holds is replaced by [`Target::Everything`].
pub(crate) struct Backlog {
    name: Arc<str>,
    /// Present while a task delivers them.
    owed: Mutex<Option<HashSet<Target>>>,
    limit: usize,
    deliver: Box<Deliver>,
    owner: Alive,
}

impl Backlog {
    pub(crate) fn new(
        name: Arc<str>,
        limit: usize,
        owner: Alive,
        deliver: impl Fn(Target) -> BoxFuture<Result<(), StoreError>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { name, owed: Mutex::new(None), limit, deliver: Box::new(deliver), owner })
    }

    /// Until it is, the store is known to be behind.
    pub(crate) fn is_empty(&self) -> bool {
        self.owed.lock().is_none()
    }

    /// Makes a call that tells the store of `target`. If it fails or is dropped, that is owed.
    pub(crate) async fn covering<T>(
        self: &Arc<Self>,
        target: Target,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        struct Unconfirmed<'a>(&'a Arc<Backlog>, Option<Target>);

        impl Drop for Unconfirmed<'_> {
            fn drop(&mut self) {
                self.1.inspect(|target| self.0.owe(*target));
            }
        }

        let mut unconfirmed = Unconfirmed(self, Some(target));
        call.await.inspect(|_| unconfirmed.1 = None)
    }

    fn owe(self: &Arc<Self>, target: Target) {
        let mut backlog = self.owed.lock();
        let first = backlog.is_none();
        let owed = backlog.get_or_insert_default();
        if !owed.contains(&Target::Everything) {
            owed.insert(target);
        }
        if target == Target::Everything || owed.len() > self.limit {
            *owed = HashSet::from([Target::Everything]);
        }
        drop(backlog);
        if first {
            tracing::warn!(layer = &*self.name, "changes are kept until the shared store is back");
            self.owner.spawn(self.clone().deliver_all());
        }
    }

    async fn deliver_all(self: Arc<Self>) {
        while let Some(target) = self.next() {
            if (self.deliver)(target).await.is_err() {
                self.owe(target);
                sleep(RETRY_EVERY).await;
            }
        }
        tracing::info!(layer = &*self.name, "the kept changes have reached the shared store");
    }

    fn next(&self) -> Option<Target> {
        let mut backlog = self.owed.lock();
        let next = backlog.as_mut()?.extract_if(|_| true).next();
        if next.is_none() {
            *backlog = None;
        }
        next
    }
}
