//! Changes that a store has missed, kept until it is back.

use std::{collections::HashSet, sync::Arc, time::Duration};

use seawall_core::BoxFuture;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Change, StoreError, Target};
use crate::util::task::Alive;

const EVERYTHING: Change = Change::Invalidate(Target::Everything);
const RETRY_EVERY: Duration = Duration::from_millis(250);
const BATCH_SIZE: usize = 1024;
const SHUTDOWN_WITHIN: Duration = Duration::from_secs(10);

type Deliver = dyn Fn(Vec<Change>) -> BoxFuture<Result<(), StoreError>> + Send + Sync;

/// Past its limit, all that it holds is replaced by an invalidation of everything.
pub(crate) struct Backlog {
    name: Arc<str>,
    state: watch::Sender<BacklogState>,
    limit: usize,
    deliver: Box<Deliver>,
    owner: Alive,
}

#[derive(Default)]
struct BacklogState {
    /// Present while a task delivers them.
    owed: Option<HashSet<Change>>,
    /// How many calls are taking changes on their first way to the store.
    unconfirmed: usize,
}

impl BacklogState {
    fn is_settled(&self) -> bool {
        self.owed.is_none() && self.unconfirmed == 0
    }
}

impl Backlog {
    pub(crate) fn new(
        name: Arc<str>,
        limit: usize,
        owner: Alive,
        deliver: impl Fn(Vec<Change>) -> BoxFuture<Result<(), StoreError>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (state, deliver) = (watch::Sender::default(), Box::new(deliver));
        Arc::new(Self { name, state, limit, deliver, owner })
    }

    /// Until it is, the store is known to be behind.
    pub(crate) fn is_empty(&self) -> bool {
        self.state.borrow().owed.is_none()
    }

    #[cfg(feature = "config")]
    pub(crate) fn is_settled(&self) -> bool {
        self.state.borrow().is_settled()
    }

    /// Makes a call that tells the store of `changes`. If it fails or is dropped, they are owed.
    pub(crate) async fn covering<T>(
        self: &Arc<Self>,
        changes: &[Change],
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        struct Unconfirmed<'a>(&'a Arc<Backlog>, Option<&'a [Change]>);

        impl Drop for Unconfirmed<'_> {
            fn drop(&mut self) {
                self.1.inspect(|changes| self.0.owe(changes));
                self.0.state.send_modify(|state| state.unconfirmed -= 1);
            }
        }

        self.state.send_modify(|state| state.unconfirmed += 1);
        let mut unconfirmed = Unconfirmed(self, Some(changes));
        call.await.inspect(|_| unconfirmed.1 = None)
    }

    /// Waits, within a bound, until the store has every change and `then` has ended.
    pub(crate) async fn drained(
        &self,
        then: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<(), StoreError> {
        let mut state = self.state.subscribe();
        let drained = async {
            _ = state.wait_for(BacklogState::is_settled).await;
            then.await
        };
        let late = |_| {
            let problem = "has changes that may not have reached it. Once it is back, clear the cache or rebuild the filter";
            StoreError::new(format_args!("`{}` {problem}", self.name))
        };
        timeout(SHUTDOWN_WITHIN, drained).await.map_err(late)?
    }

    fn owe(self: &Arc<Self>, changes: &[Change]) {
        let mut is_first = false;
        self.state.send_modify(|state| {
            is_first = state.owed.is_none();
            let owed = state.owed.get_or_insert_default();
            owed.extend(changes);
            if owed.contains(&EVERYTHING) || owed.len() > self.limit {
                *owed = HashSet::from([EVERYTHING]);
            }
        });
        if is_first {
            tracing::warn!(layer = &*self.name, "changes are kept until the shared store is back");
            self.owner.spawn(self.clone().deliver_all());
        }
    }

    async fn deliver_all(self: Arc<Self>) {
        while let Some(batch) = self.next_batch() {
            if (self.deliver)(batch.clone()).await.is_err() {
                self.owe(&batch);
                sleep(RETRY_EVERY).await;
            }
        }
        tracing::info!(layer = &*self.name, "the kept changes have reached the shared store");
    }

    /// `None` ends the delivery.
    fn next_batch(&self) -> Option<Vec<Change>> {
        let mut batch = Vec::new();
        self.state.send_modify(|state| {
            batch.extend(
                state.owed.iter_mut().flat_map(|owed| owed.extract_if(|_| true)).take(BATCH_SIZE),
            );
            state.owed.take_if(|_| batch.is_empty());
        });
        (!batch.is_empty()).then_some(batch)
    }
}
