//! Holding, and waiting for, the fleet-wide right to load one place.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, sleep, timeout_at},
};

use super::{batch::Batch, generations::Registry, tier::Tier};
use crate::{
    key::Digest,
    store::{
        Acquire, Acquired, Change, End, Event, Lease, Place, Reading, StoreError, Target, Validity,
    },
    util::time::{FOREVER, after},
};

/// How often a waiter looks at the store in case the event that should wake it is lost.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A lease that is given back if it is dropped.
pub(super) struct LeaseGuard {
    tier: Arc<Tier>,
    batch: Option<Arc<Batch>>,
    place: Place,
    lease: Option<Lease>,
    renewed: Mutex<Instant>,
}

/// What came of asking for a lease.
pub(super) enum LeaseResult {
    Won(LeaseGuard),
    Held(Duration),
    Changed,
}

impl LeaseGuard {
    /// Takes the lease if it is free and the place is still at `version`.
    pub(super) async fn acquire(
        tier: &Arc<Tier>,
        place: &Place,
        version: u64,
        batch: Option<&Arc<Batch>>,
    ) -> Result<LeaseResult, StoreError> {
        let (lease_guard, owner) = Self::pending(tier, place, batch);
        let when = Acquire::IfUnchanged(version);
        let acquired = match batch {
            Some(batch) => batch.store.acquires.ask((place.clone(), owner, when)).await,
            None => tier.counted(tier.store.acquire(place, owner, tier.lease_time, when)).await,
        };
        Ok(lease_guard.settle(acquired?))
    }

    /// Invalidates the place's resource, and takes the lease from whoever holds it.
    pub(super) async fn seize(
        tier: &Arc<Tier>,
        place: &Place,
        registry: &Registry,
    ) -> Result<LeaseResult, StoreError> {
        let (lease_guard, owner) = Self::pending(tier, place, None);
        let call = tier.store.acquire(place, owner, tier.lease_time, Acquire::ByInvalidating);
        let change = Change::Invalidate(Target::Resource(place.resource));
        Ok(lease_guard.settle(tier.changing(&[change], registry, call).await?))
    }

    /// Made before the store is asked, for a request that is dropped or times out may yet be granted.
    fn pending(tier: &Arc<Tier>, place: &Place, batch: Option<&Arc<Batch>>) -> (Self, Digest) {
        let owner = tier.new_owner();
        let lease = Some(Lease { owner, stamp: String::new() });
        (
            Self {
                tier: tier.clone(),
                batch: batch.cloned(),
                place: place.clone(),
                lease,
                renewed: Mutex::new(Instant::now()),
            },
            owner,
        )
    }

    fn settle(mut self, acquired: Acquired) -> LeaseResult {
        self.lease = None;
        match acquired {
            Acquired::Granted(lease) => {
                self.lease = Some(lease);
                LeaseResult::Won(self)
            }
            Acquired::Held(time) => LeaseResult::Held(time),
            Acquired::Changed => LeaseResult::Changed,
        }
    }

    /// Renews the lease while this future is polled. A load that hangs loses it after `at_most`.
    pub(super) async fn keep(&self, at_most: Duration) -> Infallible {
        let (Self { tier, batch, place, lease, renewed }, start) = (self, Instant::now());
        while let Some(lease) = lease.as_ref().filter(|_| start.elapsed() < at_most) {
            sleep(tier.lease_time / 3).await;
            let sent = Instant::now();
            let is_held = match batch {
                Some(batch) => batch.store.renewals.ask((place.clone(), lease.clone())).await,
                None => tier.counted(tier.store.renew(place, lease, tier.lease_time)).await,
            };
            match is_held {
                Ok(true) => *renewed.lock() = sent,
                // It was in time, so the lease was taken away and did not lapse.
                Ok(false) if !self.has_lapsed() => {
                    *renewed.lock() = after(sent, FOREVER);
                    break;
                }
                Ok(false) => break,
                Err(_) => {}
            }
        }
        pending().await
    }

    /// Whether it may have expired for want of renewal.
    pub(super) fn has_lapsed(&self) -> bool {
        self.renewed.lock().elapsed() >= self.tier.lease_time
    }

    /// False if the load was outdated by an invalidation, or by another that took the lease over.
    pub(super) async fn release(mut self, end: End) -> Result<bool, StoreError> {
        let Some(lease) = &self.lease else { return Ok(false) };
        let accepted = match &self.batch {
            Some(batch) => batch.store.releases.ask((self.place.clone(), lease.clone(), end)).await,
            None => self.tier.counted(self.tier.store.release(&self.place, lease, end)).await,
        }?;
        self.lease = None;
        Ok(accepted)
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            self.tier.abandon(self.place.clone(), lease);
        }
    }
}

/// One instance's wait for another's lease.
pub(super) struct LeaseWaiter {
    events: Receiver<Event>,
    /// A holder has finished its load. If that left nothing to read, the next will not either.
    pub(super) saw_a_load_end: bool,
    /// The place's version at the latest look.
    version: u64,
}

impl LeaseWaiter {
    /// To be made before the lease is asked for, so that its end cannot be missed.
    pub(super) fn new(tier: &Tier) -> Self {
        Self { events: tier.events.subscribe(), saw_a_load_end: false, version: 0 }
    }

    /// Notes what a look at the place found. A load that wrote an outdated record is as good as
    /// one that was given up: the next may well leave something to read.
    pub(super) fn found(&mut self, (reading, validity): &(Reading, Validity)) {
        let was_written = ![0, self.version].contains(&reading.version);
        if was_written && (reading.record.is_none() || *validity == Validity::Expired) {
            self.saw_a_load_end = false;
        }
        self.version = reading.version;
    }

    /// Returns when the place is worth another look, and by `until` at the latest.
    pub(super) async fn wait(&mut self, place: &Place, held_for: Duration, until: Instant) {
        let news = async {
            loop {
                match self.events.recv().await {
                    Ok(Event::Released { resource, variant, finished })
                        if (resource, variant) == (place.resource, place.variant) =>
                    {
                        return self.saw_a_load_end = finished;
                    }
                    Ok(Event::Invalidated(Target::Resource(name)) | Event::Expired(name))
                        if name == place.resource =>
                    {
                        return;
                    }
                    Err(RecvError::Lagged(_) | RecvError::Closed) => return,
                    Ok(_) => {}
                }
            }
        };
        let pause = held_for.clamp(Duration::from_millis(1), LOOK_EVERY);
        let _ = timeout_at(until.min(after(Instant::now(), pause)), news).await;
    }
}
