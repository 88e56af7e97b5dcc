//! Holding, and waiting for, the fleet-wide right to load one place.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, sleep, timeout_at},
};

use super::{generations::Registry, tier::Tier};
use crate::{
    key::Digest,
    store::{Acquire, Acquired, Change, End, Event, Lease, Place, StoreError, Target},
    util::time::{FOREVER, after},
};

/// How often a waiter looks at the store in case the event that should wake it is lost.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A lease that is given back if it is dropped.
pub(super) struct LeaseGuard {
    tier: Arc<Tier>,
    pub(super) place: Place,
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
    ) -> Result<LeaseResult, StoreError> {
        let (lease_guard, owner) = Self::pending(tier, place);
        let call = tier.store.acquire(place, owner, tier.lease_time, Acquire::IfUnchanged(version));
        Ok(lease_guard.settle(tier.counted(call).await?))
    }

    /// Invalidates the place's resource, and takes the lease from whoever holds it.
    pub(super) async fn seize(
        tier: &Arc<Tier>,
        place: &Place,
        registry: &Registry,
    ) -> Result<LeaseResult, StoreError> {
        let (lease_guard, owner) = Self::pending(tier, place);
        let call = tier.store.acquire(place, owner, tier.lease_time, Acquire::ByInvalidating);
        let change = Change::Invalidate(Target::Resource(place.resource));
        Ok(lease_guard.settle(tier.changing(change, registry, call).await?))
    }

    /// Made before the store is asked, for a request that is dropped or times out may yet be granted.
    fn pending(tier: &Arc<Tier>, place: &Place) -> (Self, Digest) {
        let owner = tier.new_owner();
        let lease = Some(Lease { owner, stamp: String::new() });
        (
            Self {
                tier: tier.clone(),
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
        let (Self { tier, place, lease, renewed }, start) = (self, Instant::now());
        while let Some(lease) = lease.as_ref().filter(|_| start.elapsed() < at_most) {
            sleep(tier.lease_time / 3).await;
            let sent = Instant::now();
            match tier.counted(tier.store.renew(place, lease, tier.lease_time)).await {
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
        let accepted = self.tier.counted(self.tier.store.release(&self.place, lease, end)).await?;
        self.lease = None;
        Ok(accepted)
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        let Some(lease) = self.lease.take() else { return };
        let (store, place) = (self.tier.store.clone(), self.place.clone());
        // If this fails, the lease expires.
        self.tier.owner.spawn(async move { store.release(&place, &lease, End::Abandoned).await });
    }
}

/// One instance's wait for another's lease.
pub(super) struct LeaseWaiter {
    events: Receiver<Event>,
    /// A holder has finished its load. If that left nothing to read, the next will not either.
    pub(super) saw_a_load_end: bool,
}

impl LeaseWaiter {
    /// To be made before the lease is asked for, so that its end cannot be missed.
    pub(super) fn new(tier: &Tier) -> Self {
        Self { events: tier.events.subscribe(), saw_a_load_end: false }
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
