//! Redis as a cache's shared tier.
//!
//! A resource is one hash with its variants' records and leases, so that one delete invalidates
//! it and fences its loads. Tags cannot reach those hashes, which in a cluster are in other slots.
//! Instead a record carries the stamp of its load, and is checked against the cache's
//! invalidations whenever it is read.

mod invalidations;
mod leases;
mod read;

use std::{collections::HashMap, slice, time::Duration};

use fred::types::Value;
use tokio::time::{Instant, sleep};

use crate::{
    redis::{
        Redis,
        history::{Identity, Unchecked},
        link::{Invocation, Link, Patience},
        script,
    },
    store::{
        Acquire, Acquired, CacheStore, Change, Digest, End, Lease, Listener, Place, Reading,
        StoreError, StoreFuture, Target, Validity,
    },
};

const FLUSH_POLL: Duration = Duration::from_millis(20);
/// Redis does nothing else while it runs a script, so this keeps each to a few milliseconds.
const PLACES_PER_SCRIPT: usize = 128;

impl Link {
    /// Expires the cache's records if the servers may have lost invalidations. Which servers they
    /// were stored on is itself kept in Redis, for instances that start after a loss.
    pub(crate) async fn check_history(
        &self,
        cache: &str,
        patience: Patience,
    ) -> Result<(), StoreError> {
        let context = &self.context;
        let Some(Unchecked { version, servers, saw_loss }) = context.history.unchecked(cache)
        else {
            return Ok(());
        };
        let key = context.keys.servers(cache);
        let stored: HashMap<String, String> =
            self.run(&script::SERVERS, &[&key], [], patience).await?;
        let earlier = |id: &str| Identity::parse(stored.get(id)?);
        let continues = servers.iter().all(|(id, status)| status.continues(earlier(id).as_ref()));
        if saw_loss || (!continues && !stored.is_empty()) {
            let invalidations = context.keys.invalidations(cache);
            self.run::<()>(&script::EXPIRE_ALL, &[&invalidations], context.lost(cache), patience)
                .await?;
        }
        let changed =
            servers.iter().filter(|(id, status)| earlier(id).as_ref() != Some(&status.identity));
        let fields: Vec<_> = changed
            .flat_map(|(id, status)| [id.into(), status.identity.to_string().into()])
            .collect();
        if !fields.is_empty() {
            self.run::<()>(&script::SERVERS, &[&key], fields, patience).await?;
        }
        context.history.checked(cache, version);
        Ok(())
    }

    /// Reads the record of the servers, so that it is not evicted as unused, and writes it again if it was.
    pub(crate) async fn keep_history(&self, cache: &str) -> Result<(), StoreError> {
        let key = self.context.keys.servers(cache);
        let stored: HashMap<String, String> =
            self.run(&script::SERVERS, &[&key], [], Patience::background()).await?;
        if stored.is_empty() {
            self.context.history.check_again(cache);
        }
        Ok(())
    }

    /// A script's keys must share a slot, which in a cluster those of two resources seldom do.
    fn places_per_script(&self) -> usize {
        match self.session() {
            Ok(session) if !session.is_cluster => PLACES_PER_SCRIPT,
            _ => 1,
        }
    }

    async fn change(
        &self,
        cache: &str,
        changes: &[Change],
        patience: Patience,
    ) -> Result<(), StoreError> {
        let scripts = changes.iter().map(|change| self.script_for(cache, *change)).collect();
        self.run_all(scripts, patience).await.map(|_| self.note_change())
    }

    fn script_for(&self, cache: &str, change: Change) -> Invocation {
        let keys = &self.context.keys;
        let (script, key, tag) = match change {
            Change::Expire(name) => (&script::EXPIRE_RESOURCE, keys.resource(cache, name), None),
            Change::Invalidate(Target::Resource(name)) => {
                (&script::INVALIDATE_RESOURCE, keys.resource(cache, name), None)
            }
            Change::Invalidate(Target::Tag(tag)) => {
                (&script::INVALIDATE_TAG, keys.invalidations(cache), Some(hex(tag)))
            }
            Change::Invalidate(Target::Everything) => {
                (&script::INVALIDATE_TAG, keys.invalidations(cache), Some("*".into()))
            }
        };
        Invocation::new(script, [key], tag.into_iter().chain(self.context.changed(cache, change)))
    }

    fn note_change(&self) {
        *self.last_change.lock() = Some(Instant::now());
    }
}

impl CacheStore for Redis {
    fn subscribe(&self, cache: &str, listener: Listener) {
        self.link().context.history.add_cache(cache);
        self.link().context.listeners.add(cache, listener);
    }

    fn read<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, Reading> {
        Box::pin(async move {
            let (Reading { version, record }, validity) = self.read_with_expired(place).await?;
            Ok(Reading { version, record: record.filter(|_| validity == Validity::Current) })
        })
    }

    fn read_with_expired<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, (Reading, Validity)> {
        Box::pin(async move { only(self.link().read(slice::from_ref(place)).await?) })
    }

    fn read_many<'a>(&'a self, places: &'a [Place]) -> StoreFuture<'a, Vec<(Reading, Validity)>> {
        Box::pin(async move { self.link().read(places).await })
    }

    fn acquire<'a>(
        &'a self,
        place: &'a Place,
        owner: Digest,
        time: Duration,
        when: Acquire,
    ) -> StoreFuture<'a, Acquired> {
        Box::pin(
            async move { only(self.link().acquire(&[(place.clone(), owner, when)], time).await?) },
        )
    }

    fn acquire_many<'a>(
        &'a self,
        requests: &'a [(Place, Digest, Acquire)],
        time: Duration,
    ) -> StoreFuture<'a, Vec<Acquired>> {
        Box::pin(async move { self.link().acquire(requests, time).await })
    }

    fn renew<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        time: Duration,
    ) -> StoreFuture<'a, bool> {
        Box::pin(
            async move { only(self.link().renew(&[(place.clone(), lease.clone())], time).await?) },
        )
    }

    fn renew_many<'a>(
        &'a self,
        leases: &'a [(Place, Lease)],
        time: Duration,
    ) -> StoreFuture<'a, Vec<bool>> {
        Box::pin(async move { self.link().renew(leases, time).await })
    }

    fn release<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        end: End,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            only(self.link().release(vec![(place.clone(), lease.clone(), end)]).await?)
        })
    }

    fn release_many(&self, leases: Vec<(Place, Lease, End)>) -> StoreFuture<'_, Vec<bool>> {
        Box::pin(async move { self.link().release(leases).await })
    }

    fn invalidate<'a>(&'a self, cache: &'a str, target: Target) -> StoreFuture<'a, ()> {
        Box::pin(async move { self.invalidate_many(cache, &[target]).await })
    }

    fn invalidate_many<'a>(&'a self, cache: &'a str, targets: &'a [Target]) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let changes: Vec<_> = targets.iter().copied().map(Change::Invalidate).collect();
            self.link().change(cache, &changes, self.link().patience()).await
        })
    }

    fn expire<'a>(&'a self, cache: &'a str, resource: Digest) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            self.link().change(cache, &[Change::Expire(resource)], self.link().patience()).await
        })
    }

    fn apply<'a>(&'a self, cache: &'a str, changes: &'a [Change]) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let link = self.link();
            link.session()?;
            link.change(cache, changes, Patience::background()).await
        })
    }

    /// A deposed primary confirms changes too, and only this instance would know to make them good.
    fn flush<'a>(&'a self, cache: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let link = self.link();
            let Some(last_change) = *link.last_change.lock() else { return Ok(()) };
            while !link.context.listeners.has_heard_since(last_change)
                || link.check_history(cache, Patience::background()).await.is_err()
            {
                link.context.check_now.notify_one();
                sleep(FLUSH_POLL).await;
            }
            Ok(())
        })
    }
}

pub(crate) fn hex(digest: Digest) -> Value {
    digest.to_string().into()
}

/// The answer for the one place that was asked about.
fn only<T>(mut answers: Vec<T>) -> Result<T, StoreError> {
    answers.pop().ok_or_else(|| StoreError::new("Redis gave an empty reply"))
}
