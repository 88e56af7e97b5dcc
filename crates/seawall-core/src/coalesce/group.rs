//! The flights of one coalescer.

use std::{
    hash::{BuildHasher, Hash},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use crate::{
    BoxFuture, Rejection, SharedFailure,
    counter::Counter,
    dispatch::opaque_debug,
    share::{Capture, Errand, Fit, Flights, Front, Lead, Purpose, Served, Slot, Turn, Waiting},
    telemetry::{COALESCED, Rejections},
};

const GENERATIONS: usize = 1024;

/// Reads a [`Coalesce`](super::Coalesce), and parts later callers from a call under way.
pub struct CoalesceHandle<K, V>(Arc<Group<K, V>>);

struct Group<K, V> {
    name: Arc<str>,
    flights: Flights<FlightKey<K>, Landed<V>>,
    /// Moved on to start new flights for a key. Keys that share a number only split needlessly.
    generations: [AtomicU32; GENERATIONS],
    coalesced: Counter,
    rejected: Rejections,
}

type FlightKey<K> = (Slot<K>, u32);
type Landed<V> = Result<Arc<V>, SharedFailure>;

/// What a coalescer is doing and has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoalesceStats {
    /// The shared calls under way.
    pub in_flight: usize,
    /// The callers that wait for them.
    pub queued: usize,
    /// The callers so far that were given another's result.
    pub coalesced: u64,
}

opaque_debug!(CoalesceHandle<K, V>);

impl<K, V> Clone for CoalesceHandle<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Hash + Eq, V> CoalesceHandle<K, V> {
    pub(super) fn new(name: Arc<str>, waiting: Waiting) -> Self {
        let generations = [const { AtomicU32::new(0) }; GENERATIONS];
        let (flights, rejected) = (Flights::new(waiting), Rejections::new(&name));
        let coalesced = Counter::reported(COALESCED, &name, &[]);
        Self(Arc::new(Group { name, flights, generations, coalesced, rejected }))
    }

    /// The statistics now.
    pub fn stats(&self) -> CoalesceStats {
        let (in_flight, members) = self.0.flights.count();
        CoalesceStats { in_flight, queued: members - in_flight, coalesced: self.0.coalesced.get() }
    }

    /// Makes later callers for this key start a new call, as they should after a write.
    pub fn forget(&self, key: &K) {
        self.generation(key).fetch_add(1, SeqCst);
    }

    #[inline]
    fn generation(&self, key: &K) -> &AtomicU32 {
        let hash = foldhash::fast::FixedState::default().hash_one(key);
        &self.0.generations[hash as usize % GENERATIONS]
    }
}

impl<K, V> Front<K, V> for CoalesceHandle<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    #[inline]
    fn fetch<E: Errand<V>>(&self, mut slot: Slot<K>, mut errand: E) -> BoxFuture<E::Output> {
        let this = self.clone();
        Box::pin(async move {
            let (mut lead, mut waiting_since) = (None, None);
            for _ in 0..Slot::<K>::MAX_HOPS {
                let key = (slot.clone(), this.generation(&slot.key).load(SeqCst));
                let landed = match this.0.flights.join(key, &mut waiting_since).await {
                    Turn::Landed(landed) => landed,
                    Turn::Lead(turn) => {
                        lead = Some(turn);
                        break;
                    }
                    Turn::Refused(_) if errand.waits_on_chance() => break,
                    Turn::Refused(why) => {
                        tracing::debug!(layer = &*this.0.name, %why, "waiter refused");
                        this.0.rejected.count(&why);
                        return errand.refuse(why);
                    }
                };
                let output = match landed {
                    Err(failure) => errand.refuse(Rejection::SharedCallFailed(failure)),
                    Ok(value) => match errand.fit(&value) {
                        Fit::Yes => errand.answer(&value, Served::FROM_FLIGHT),
                        Fit::Alone => break,
                        Fit::Elsewhere(direction) => {
                            slot.follow(direction);
                            continue;
                        }
                    },
                };
                this.0.coalesced.increment();
                return output;
            }

            let ran = errand.run(Purpose::Answer, None).await;
            land(lead, ran.capture);
            ran.output
        })
    }

    async fn outdate(self, key: K) {
        self.forget(&key);
    }
}

#[inline]
fn land<K, V>(lead: Option<Lead<K, Landed<V>>>, capture: Capture<V>)
where
    K: Send + 'static,
    V: Send + Sync + 'static,
{
    match (lead, capture) {
        // Even with nobody to land it for, this is what feeds the caller's own body.
        (lead, Capture::Later(capture)) => {
            tokio::spawn(async move { land(lead, capture.await) });
        }
        (Some(lead), Capture::Value(value, _) | Capture::FailedWith(value)) => {
            lead.land(|| Ok(Arc::new(value)));
        }
        (Some(lead), Capture::Failed(failure)) => lead.land(|| Err(failure)),
        (None, _) | (_, Capture::Nothing) => {}
    }
}
