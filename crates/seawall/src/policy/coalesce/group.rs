//! The flights of one coalescer.

use std::{
    hash::{BuildHasher, Hash},
    mem::replace,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use seawall_core::{BoxFuture, Rejection, SharedFailure, opaque_debug, telemetry::Rejections};

use crate::{
    policy::share::{
        Capture, Ending, Flights, Joined, Leadership, LoadContext, Loader, Match, Purpose, Served,
        SharingPolicy, VariantKey, Waiting,
    },
    util::{counter::Counter, metrics::COALESCED},
};

const GENERATIONS: usize = 1024;

/// Reads a [`Coalesce`](super::Coalesce), and parts later callers from a call under way.
pub struct CoalesceHandle<K, V>(Arc<Group<K, V>>);

struct Group<K, V> {
    flights: Flights<GroupKey<K>, CallResult<V>>,
    /// Moved on to start new flights for a key. Keys that share a number only split needlessly.
    generations: [AtomicU32; GENERATIONS],
    coalesced: Counter,
    rejected: Rejections,
}

type GroupKey<K> = (VariantKey<K>, u32);
/// `None` if a layer turned the leader away, which it may not do to others.
type CallResult<V> = Option<Result<Arc<V>, SharedFailure>>;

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
        let (flights, rejected) = (
            Flights::new(waiting),
            Rejections::new(&name, &["overloaded", "timed_out", "deadline_exceeded"]),
        );
        let coalesced = Counter::reported(COALESCED, &name, &[]);
        Self(Arc::new(Group { flights, generations, coalesced, rejected }))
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

impl<K, V> SharingPolicy for CoalesceHandle<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    type Key = K;
    type Value = V;

    #[inline]
    fn fetch<E: Loader<V>>(&self, mut slot: VariantKey<K>, mut loader: E) -> BoxFuture<E::Output> {
        let this = self.clone();
        Box::pin(async move {
            let (mut lead, mut waiting_since, mut saw_a_refusal) = (None, None, false);
            for _ in 0..VariantKey::<K>::MAX_HOPS {
                let key = (slot.clone(), this.generation(&slot.key).load(SeqCst));
                let completed = match this.0.flights.join(key, &mut waiting_since).await {
                    Joined::Completed(Some(completed)) => completed,
                    Joined::Completed(None) if replace(&mut saw_a_refusal, true) => break,
                    Joined::Completed(None) => continue,
                    Joined::Leadership(turn) => {
                        lead = Some(turn);
                        break;
                    }
                    Joined::Refused(_) if loader.waits_on_chance() => break,
                    Joined::Refused(why) => return loader.refuse_as(&this.0.rejected, why),
                };
                let output = match completed {
                    Err(failure) => loader.refuse(Rejection::SharedCallFailed(failure)),
                    Ok(value) => match loader.matching(&value) {
                        Match::Yes => loader.answer(&value, Served::FROM_FLIGHT),
                        Match::Alone => break,
                        Match::Elsewhere(direction) => {
                            slot.follow(direction);
                            continue;
                        }
                    },
                };
                this.0.coalesced.increment();
                return output;
            }

            let ran = loader.run(&LoadContext::new(Purpose::Answer)).await;
            if let Some(lead) = lead.take_if(|_| ran.ending == Ending::Refused) {
                lead.complete(|| None);
            }
            complete(lead, ran.capture);
            ran.output
        })
    }

    async fn invalidate(self, key: K) {
        self.forget(&key);
    }

    fn expire(&self, key: K) -> impl Future<Output = ()> + use<K, V> {
        self.forget(&key);
        async {}
    }
}

#[inline]
fn complete<K, V>(lead: Option<Leadership<K, CallResult<V>>>, capture: Capture<V>)
where
    K: Send + 'static,
    V: Send + Sync + 'static,
{
    match (lead, capture) {
        // It is polled even with no waiters, because it feeds the caller's own body.
        (lead, Capture::Later(capture)) => {
            tokio::spawn(async move { complete(lead, capture.await) });
        }
        (
            Some(lead),
            Capture::Value(value, _) | Capture::Unshareable(value, _) | Capture::FailedWith(value),
        ) => {
            lead.complete(|| Some(Ok(Arc::new(value))));
        }
        (Some(lead), Capture::Failed(failure)) => lead.complete(|| Some(Err(failure.shared))),
        (None, _) | (_, Capture::Nothing) => {}
    }
}
