//! Redis as a cache's shared tier.
//!
//! A resource is one hash with its variants' records and leases, so that one delete invalidates
//! it and fences its loads. Tags cannot reach those hashes, which in a cluster are in other slots.
//! Instead a record carries the stamp of its load, and is checked against the cache's
//! invalidations whenever it is read.

use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;
use seawall_core::{
    store::{
        Acquire, Acquired, CacheStore, Digest, End, Lease, Listener, Place, Reading, StoreError,
        StoreFuture, Target,
    },
    time::FOREVER,
};
use tokio::time::Instant;

use crate::{Redis, events, script};

impl Redis {
    async fn is_current(
        &self,
        cache: &str,
        stamp: &str,
        tags: &str,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let key = self.link.keys.invalidations(cache);
        self.link.run(&script::VALIDATE, &[&key], [stamp.into(), tags.into()], deadline).await
    }

    /// The channel and the message that tell of an invalidation.
    fn notice(&self, cache: &str, target: Target) -> [Value; 2] {
        [self.link.keys.events().into(), events::invalidated(cache, target).into()]
    }
}

impl CacheStore for Redis {
    fn subscribe(&self, cache: &str, listener: Listener) {
        self.link.audience.add(cache, listener);
    }

    fn read<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, Reading> {
        Box::pin(async move {
            let (key, deadline) = (self.link.keys.place(place), self.link.deadline());
            let (version, age, stamp, tags, bytes): (u64, u64, String, String, Bytes) =
                self.link.run(&script::READ, &[&key], [hex(place.variant)], deadline).await?;
            let is_current =
                !stamp.is_empty() && self.is_current(&place.cache, &stamp, &tags, deadline).await?;
            Ok(Reading {
                version,
                record: is_current.then(|| (bytes.into(), Duration::from_micros(age))),
            })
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
            let (link, deadline) = (&self.link, self.link.deadline());
            let (key, invalidations) =
                (link.keys.place(place), link.keys.invalidations(&place.cache));
            let version = match when {
                Acquire::IfUnchanged(version) => version.to_string(),
                Acquire::ByInvalidating => String::new(),
            };
            let arguments = [hex(place.variant), hex(owner), millis(time), version.into()];
            let arguments = arguments
                .into_iter()
                .chain([link.keys.events().into(), events::seized(place, owner).into()]);
            let lease =
                async { link.run::<i64>(&script::ACQUIRE, &[&key], arguments, deadline).await };
            let stamp = async { link.run(&script::STAMP, &[&invalidations], [], deadline).await };
            let (held, stamp) = tokio::join!(lease, stamp);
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
            let (key, arguments) =
                (self.link.keys.place(place), [hex(place.variant), hex(lease.owner), millis(time)]);
            self.link.run(&script::RENEW, &[&key], arguments, self.link.deadline()).await
        })
    }

    fn release<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        end: End,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let (key, deadline) = (self.link.keys.place(place), self.link.deadline());
            let finished = !matches!(end, End::Abandoned);
            let (mut write, mut is_current) =
                (Vec::from_iter(matches!(end, End::Delete).then(|| "".into())), true);
            if let End::Write(record) = end {
                let tags: String = record.tags.iter().map(Digest::to_string).collect();
                is_current = self.is_current(&place.cache, &lease.stamp, &tags, deadline).await?;
                let bytes = Value::Bytes(record.bytes.into());
                write =
                    vec![bytes, lease.stamp.as_str().into(), tags.into(), millis(record.keep_for)];
            }
            // To those who wait, an outdated load is one that was given up: one of them should load.
            let released = events::released(place, finished && is_current);
            let arguments = [
                hex(place.variant),
                hex(lease.owner),
                self.link.keys.events().into(),
                released.into(),
            ];
            let arguments = arguments.into_iter().chain(write.into_iter().filter(|_| is_current));
            Ok(self.link.run(&script::RELEASE, &[&key], arguments, deadline).await? && is_current)
        })
    }

    fn invalidate<'a>(&'a self, cache: &'a str, target: Target) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let keys = &self.link.keys;
            let (script, key, tag) = match target {
                Target::Resource(resource) => {
                    (&script::INVALIDATE_RESOURCE, keys.resource(cache, resource), None)
                }
                Target::Tag(tag) => {
                    (&script::INVALIDATE_TAG, keys.invalidations(cache), Some(hex(tag)))
                }
                Target::Everything => {
                    (&script::INVALIDATE_TAG, keys.invalidations(cache), Some("*".into()))
                }
            };
            self.link
                .run(
                    script,
                    &[&key],
                    tag.into_iter().chain(self.notice(cache, target)),
                    self.link.deadline(),
                )
                .await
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
