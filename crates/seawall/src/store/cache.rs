//! What a cache needs of a store.
//!
//! A store keeps opaque records, and a lease for each place. The cache does the rest: encoding,
//! freshness, waiting, renewal, and keeping invalidations until the store is back.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::StoreFuture;
use crate::key::Digest;

/// Storage that several instances of a cache share.
///
/// Every call must end in bounded time. A call that has failed may still take effect later: the
/// cache allows for that, provided that writes check their lease.
///
/// The methods that end in `_many` serve a batch. Each is given up to 1,000 items of one cache, and
/// answers in their order. By default they make the single calls side by side, so a store that can
/// do better in one round trip should provide them.
pub trait CacheStore: Send + Sync + 'static {
    /// Starts to tell a cache, by name, what other instances do.
    ///
    /// Until it hears [`Event::Listening`], the cache assumes that it is missing invalidations.
    fn subscribe(&self, cache: &str, listener: Listener);

    /// Reads a place.
    fn read<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, Reading>;

    /// As [`read`](Self::read), but gives an expired record too, which can answer for a failure.
    fn read_with_expired<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, (Reading, Validity)> {
        Box::pin(async move { Ok((self.read(place).await?, Validity::Current)) })
    }

    /// Takes a place's lease for `owner`, atomically, to expire after `time`.
    fn acquire<'a>(
        &'a self,
        place: &'a Place,
        owner: Digest,
        time: Duration,
        when: Acquire,
    ) -> StoreFuture<'a, Acquired>;

    /// Makes a lease last `time` from now. False if it is no longer its owner's.
    fn renew<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        time: Duration,
    ) -> StoreFuture<'a, bool>;

    /// Gives up a lease, and writes the record if there is one.
    ///
    /// False if the lease is no longer its owner's, or if the resource, one of the record's tags
    /// or the whole cache was invalidated after it was taken. The record is then never read.
    fn release<'a>(&'a self, place: &'a Place, lease: &'a Lease, end: End)
    -> StoreFuture<'a, bool>;

    /// Makes records unreadable, voids the leases on them, and tells every listener.
    fn invalidate<'a>(&'a self, cache: &'a str, target: Target) -> StoreFuture<'a, ()>;

    /// As [`invalidate`](Self::invalidate) for a resource, but its records may stay as
    /// [`Validity::Expired`], and listeners may be told [`Event::Expired`].
    fn expire<'a>(&'a self, cache: &'a str, resource: Digest) -> StoreFuture<'a, ()> {
        self.invalidate(cache, Target::Resource(resource))
    }

    /// As [`read_with_expired`](Self::read_with_expired), for each place.
    fn read_many<'a>(&'a self, places: &'a [Place]) -> StoreFuture<'a, Vec<(Reading, Validity)>> {
        Box::pin(try_join_all(places.iter().map(|place| self.read_with_expired(place))))
    }

    /// As [`acquire`](Self::acquire), for each place with its owner and condition.
    fn acquire_many<'a>(
        &'a self,
        requests: &'a [(Place, Digest, Acquire)],
        time: Duration,
    ) -> StoreFuture<'a, Vec<Acquired>> {
        let calls =
            requests.iter().map(|(place, owner, when)| self.acquire(place, *owner, time, *when));
        Box::pin(try_join_all(calls))
    }

    /// As [`renew`](Self::renew), for each lease.
    fn renew_many<'a>(
        &'a self,
        leases: &'a [(Place, Lease)],
        time: Duration,
    ) -> StoreFuture<'a, Vec<bool>> {
        Box::pin(try_join_all(leases.iter().map(|(place, lease)| self.renew(place, lease, time))))
    }

    /// As [`release`](Self::release), for each lease.
    fn release_many(&self, leases: Vec<(Place, Lease, End)>) -> StoreFuture<'_, Vec<bool>> {
        let release = |(place, lease, end)| async move { self.release(&place, &lease, end).await };
        Box::pin(try_join_all(leases.into_iter().map(release)))
    }

    /// As [`invalidate`](Self::invalidate), for each target.
    fn invalidate_many<'a>(&'a self, cache: &'a str, targets: &'a [Target]) -> StoreFuture<'a, ()> {
        let calls = try_join_all(targets.iter().map(|target| self.invalidate(cache, *target)));
        Box::pin(async { calls.await.map(drop) })
    }

    /// Makes changes that the store has missed, in any order. No caller waits for this, so it may
    /// take some seconds. By default it makes them in turn.
    fn apply<'a>(&'a self, cache: &'a str, changes: &'a [Change]) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            for change in changes {
                change.send_to(self, cache).await?;
            }
            Ok(())
        })
    }

    /// Ends once the changes that it has confirmed no longer need this instance in order to hold. The
    /// caller bounds the time. By default they never do.
    fn flush<'a>(&'a self, _cache: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

/// Whether a record may be served as fresh, if its own lifetime allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    /// It may.
    Current,
    /// It may be outdated.
    Expired,
}

/// What a cache tells a store of its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// As [`CacheStore::invalidate`].
    Invalidate(Target),
    /// As [`CacheStore::expire`].
    Expire(Digest),
}

impl Change {
    /// What it is about.
    pub fn target(self) -> Target {
        match self {
            Self::Invalidate(target) => target,
            Self::Expire(resource) => Target::Resource(resource),
        }
    }

    pub(crate) fn send_to<'a>(
        self,
        store: &'a (impl CacheStore + ?Sized),
        cache: &'a str,
    ) -> StoreFuture<'a, ()> {
        match self {
            Self::Invalidate(target) => store.invalidate(cache, target),
            Self::Expire(resource) => store.expire(cache, resource),
        }
    }
}

/// Where one record is kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The cache's name.
    pub cache: Arc<str>,
    /// The key. All its variants are invalidated together.
    pub resource: Digest,
    /// The variant, which is all zeros for a typed value.
    pub variant: Digest,
}

/// What a place holds.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Changes with every write. Zero for an empty place.
    pub version: u64,
    /// The record's bytes and the time since they were written, unless it has been invalidated.
    pub record: Option<(Vec<u8>, Duration)>,
}

/// When a lease is to be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquire {
    /// If nobody holds it and the place still has this version.
    IfUnchanged(u64),
    /// At once, by invalidating the resource first.
    ByInvalidating,
}

/// What came of asking for a lease.
#[derive(Clone, Debug)]
pub enum Acquired {
    /// It is the asker's.
    Granted(Lease),
    /// Another holds it, for this long unless it is renewed.
    Held(Duration),
    /// The place has been written since it was read.
    Changed,
}

/// The right to write one place.
#[derive(Clone, Debug)]
pub struct Lease {
    /// Who holds it.
    pub owner: Digest,
    /// The store's own note of when it was taken, to compare with invalidations.
    pub stamp: String,
}

/// How a lease ends.
#[derive(Clone, Debug)]
pub enum End {
    /// With a value.
    Write(Record),
    /// The origin's answer cannot be kept, and outdates the record that is there.
    Delete,
    /// The load ended with nothing to share.
    Empty,
    /// The load was given up.
    Abandoned,
}

/// A value as a store keeps it.
#[derive(Clone, Debug)]
pub struct Record {
    /// The value and its lifetime, encoded.
    pub bytes: Vec<u8>,
    /// The tags by which it can be invalidated.
    pub tags: Vec<Digest>,
    /// How long it is of use. Never zero.
    pub keep_for: Duration,
}

/// What an invalidation outdates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Every variant of one key.
    Resource(Digest),
    /// Every record with a tag.
    Tag(Digest),
    /// The whole cache.
    Everything,
}

/// What a store tells a cache or a limiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// An instance has invalidated something.
    Invalidated(Target),
    /// An instance has expired a resource.
    Expired(Digest),
    /// An instance has invalidated a resource with [`Acquire::ByInvalidating`].
    Seized {
        /// The resource.
        resource: Digest,
        /// The owner of the new lease.
        owner: Digest,
    },
    /// A lease that someone was refused has ended.
    Released {
        /// The place's resource.
        resource: Digest,
        /// The place's variant.
        variant: Digest,
        /// False if the load was given up.
        finished: bool,
    },
    /// Events may have been missed, and more may be.
    Deaf {
        /// The last moment at which all were known to be heard.
        since: Instant,
    },
    /// Every event from now on will be heard.
    Listening,
    /// A sign of life. A store that sends one must send the next within 4 s, or events are taken
    /// to have been missed, as they may be by a process that was suspended.
    Heard {
        /// The last moment at which all events are known to have been passed on.
        until: Instant,
    },
    /// The store may have lost some of what it was told.
    DataLost,
}

/// Passes a store's events to a layer. It does not keep the layer alive.
#[derive(Clone)]
pub struct Listener(pub(crate) Arc<dyn Fn(Event) -> bool + Send + Sync>);

impl Listener {
    /// Passes on an event. False once the layer is gone, when the listener can be dropped.
    pub fn send(&self, event: Event) -> bool {
        self.0(event)
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
