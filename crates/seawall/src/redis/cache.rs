//! Redis as a cache's shared tier.
//!
//! A resource is one hash with its variants' records and leases, so that one delete invalidates
//! it and fences its loads. Tags cannot reach those hashes, which in a cluster are in other slots.
//! Instead a record carries the stamp of its load, and is checked against the cache's
//! invalidations whenever it is read.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use fred::types::Value;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::{
    redis::{
        Redis,
        history::{Identity, Unchecked},
        link::{Link, Patience},
        script,
    },
    store::{
        Acquire, Acquired, CacheStore, Change, Digest, End, Lease, Listener, Place, Reading,
        StoreError, StoreFuture, Target, Validity,
    },
    util::time::FOREVER,
};

const FLUSH_POLL: Duration = Duration::from_millis(20);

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

    /// `None` if a record with this stamp and these tags has been invalidated.
    async fn validity(
        &self,
        cache: &str,
        stamp: &str,
        tags: &str,
        patience: Patience,
    ) -> Result<Option<Validity>, StoreError> {
        self.check_history(cache, patience).await?;
        let (key, arguments) =
            (self.context.keys.invalidations(cache), [stamp.into(), tags.into()]);
        let word: String = self.run(&script::VALIDATE, &[&key], arguments, patience).await?;
        Ok(match &*word {
            "current" => Some(Validity::Current),
            "expired" => Some(Validity::Expired),
            _ => None,
        })
    }

    async fn change(
        &self,
        cache: &str,
        change: Change,
        patience: Patience,
    ) -> Result<(), StoreError> {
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
        let arguments = tag.into_iter().chain(self.context.changed(cache, change));
        self.run(script, &[&key], arguments, patience).await.inspect(|()| self.note_change())
    }

    fn note_change(&self) {
        *self.last_change.lock() = Some(Instant::now());
    }
}

impl CacheStore for Redis {
    fn subscribe(&self, cache: &str, listener: Listener) {
        self.link().context.history.add_cache(cache);
        self.link().context.listeners.add(Some(cache), listener);
    }

    fn read<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, Reading> {
        Box::pin(async move {
            let (Reading { version, record }, validity) = self.read_with_expired(place).await?;
            Ok(Reading { version, record: record.filter(|_| validity == Validity::Current) })
        })
    }

    fn read_with_expired<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, (Reading, Validity)> {
        Box::pin(async move {
            let link = &self.link();
            let (key, patience) = (link.context.keys.place(place), link.patience());
            let (version, age, stamp, tags, bytes, is_expired): (
                u64,
                u64,
                String,
                String,
                Bytes,
                bool,
            ) = link.run(&script::READ, &[&key], [hex(place.variant)], patience).await?;
            let validity = match stamp.is_empty() {
                true => None,
                false => link.validity(&place.cache, &stamp, &tags, patience).await?,
            };
            let record = validity.map(|_| (bytes.into(), Duration::from_micros(age)));
            let validity = validity.filter(|_| !is_expired).unwrap_or(Validity::Expired);
            Ok((Reading { version, record }, validity))
        })
    }

    fn acquire<'a>(
        &'a self,
        place: &'a Place,
        owner: Digest,
        time: Duration,
        when: Acquire,
    ) -> StoreFuture<'a, Acquired> {
        Box::pin(async move {
            let link = self.link();
            let (context, patience) = (&link.context, link.patience());
            let (key, invalidations) =
                (context.keys.place(place), context.keys.invalidations(&place.cache));
            let version = match when {
                Acquire::IfUnchanged(version) => version.to_string(),
                Acquire::ByInvalidating => String::new(),
            };
            let arguments = [hex(place.variant), hex(owner), millis(time), version.into()];
            let arguments = arguments.into_iter().chain(context.seized(place, owner));
            let lease =
                async { link.run::<i64>(&script::ACQUIRE, &[&key], arguments, patience).await };
            let stamp = async {
                link.check_history(&place.cache, patience).await?;
                link.run(&script::STAMP, &[&invalidations], [], patience).await
            };
            let (held, stamp) = tokio::join!(lease, stamp);
            if matches!(when, Acquire::ByInvalidating) {
                link.note_change();
            }
            Ok(match u64::try_from(held?) {
                Ok(0) => Acquired::Granted(Lease { owner, stamp: stamp? }),
                Ok(micros) => Acquired::Held(Duration::from_micros(micros)),
                Err(_) => Acquired::Changed,
            })
        })
    }

    fn renew<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        time: Duration,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let key = self.link().context.keys.place(place);
            let arguments = [hex(place.variant), hex(lease.owner), millis(time)];
            self.link().run(&script::RENEW, &[&key], arguments, self.link().patience()).await
        })
    }

    fn release<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        end: End,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let link = &self.link();
            let (key, patience) = (link.context.keys.place(place), link.patience());
            let finished = !matches!(end, End::Abandoned);
            let (mut write, mut is_current) =
                (Vec::from_iter(matches!(end, End::Delete).then(|| "".into())), true);
            if let End::Write(record) = end {
                let tags: String = record.tags.iter().map(Digest::to_string).collect();
                let validity = link.validity(&place.cache, &lease.stamp, &tags, patience).await?;
                is_current = validity == Some(Validity::Current);
                let bytes = Value::Bytes(record.bytes.into());
                write =
                    vec![bytes, lease.stamp.as_str().into(), tags.into(), millis(record.keep_for)];
            }
            // To those who wait, an outdated load is one that was given up: one of them should load.
            let released = link.context.released(place, finished && is_current);
            let arguments = [hex(place.variant), hex(lease.owner)].into_iter().chain(released);
            let arguments = arguments.chain(write.into_iter().filter(|_| is_current));
            Ok(link.run(&script::RELEASE, &[&key], arguments, patience).await? && is_current)
        })
    }

    fn invalidate<'a>(&'a self, cache: &'a str, target: Target) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            self.link().change(cache, Change::Invalidate(target), self.link().patience()).await
        })
    }

    fn expire<'a>(&'a self, cache: &'a str, resource: Digest) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            self.link().change(cache, Change::Expire(resource), self.link().patience()).await
        })
    }

    fn apply<'a>(&'a self, cache: &'a str, changes: &'a [Change]) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let link = self.link();
            link.session()?;
            let patience = Patience::background();
            let changes = changes.iter().map(|change| link.change(cache, *change, patience));
            join_all(changes).await.into_iter().collect()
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

/// Rounded up, for Redis takes no expiry of zero.
fn millis(time: Duration) -> Value {
    (time.min(FOREVER).as_micros().div_ceil(1000).max(1) as i64).into()
}
