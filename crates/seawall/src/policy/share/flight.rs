//! Single flight: of the callers that want one thing, one leads and the rest wait.

use std::{
    hash::{BuildHasher, Hash},
    sync::{Arc, OnceLock},
    time::Duration,
};

use hashbrown::HashTable;
use seawall_core::{ConfigError, Deadline, Rejection, check::Check};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::util::{sync::Mutex, time::after};

const SHARDS: usize = 16;

/// The bounds on a flight's waiters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiting {
    pub(crate) max_waiters: usize,
    pub(crate) max_wait: Duration,
}

impl Waiting {
    pub(crate) const DEFAULT: Self =
        Self { max_waiters: 10_000, max_wait: Duration::from_secs(30) };

    pub(crate) fn check(self, check: &Check<'_>) -> Result<(), ConfigError> {
        check.positive("max_waiters", Some(self.max_waiters))?;
        check.positive("max_wait", Some(self.max_wait))
    }
}

/// The flights under way, each of which completes with a `T`.
pub(crate) struct Flights<K, T> {
    shards: Box<[SharedShard<K, T>]>,
    hasher: foldhash::quality::RandomState,
    waiting: Waiting,
}

type SharedShard<K, T> = Arc<Mutex<FlightShard<K, T>>>;
/// A place in a flight, and where to wait unless it is the leader's.
type Entered<K, T> = (Member<K, T>, Option<Arc<Waiters<T>>>);

struct FlightShard<K, T> {
    flights: HashTable<Flight<K, T>>,
    next_id: u64,
}

struct Flight<K, T> {
    key: K,
    hash: u64,
    id: u64,
    members: usize,
    /// Made by the first waiter, so that a leader alone allocates nothing.
    waiters: Option<Arc<Waiters<T>>>,
}

struct Waiters<T> {
    completed: OnceLock<T>,
    /// Gains a permit when the leader leaves, and closes when the flight completes. If the waiter
    /// that is given the permit is dropped, the semaphore passes it to the next.
    handover: Semaphore,
}

/// What came of joining a flight.
pub(crate) enum Joined<K, T> {
    Leadership(Leadership<K, T>),
    Completed(T),
    Refused(Rejection),
}

impl<K: Hash + Eq, T: Clone> Flights<K, T> {
    pub(crate) fn new(waiting: Waiting) -> Self {
        let shard = |_| Arc::new(Mutex::new(FlightShard { flights: HashTable::new(), next_id: 0 }));
        Self { shards: (0..SHARDS).map(shard).collect(), hasher: Default::default(), waiting }
    }

    /// Leads a new flight or waits for the one under way. `since` is when the caller first had
    /// to wait, which bounds all its waits together.
    #[inline]
    pub(crate) async fn join(&self, key: K, since: &mut Option<Instant>) -> Joined<K, T> {
        let (mut member, waiters) = match self.enter(key, self.waiting.max_waiters) {
            None => return Joined::Refused(Rejection::Overloaded),
            Some((member, None)) => return Joined::Leadership(Leadership(member)),
            Some((member, Some(waiters))) => (member, waiters),
        };
        let own_limit = after(*since.get_or_insert_with(Instant::now), self.waiting.max_wait);
        let until = Deadline::cap(own_limit);
        // Boxed so that the timer does not enlarge the future of every leader.
        let handover = Box::pin(timeout_at(until, waiters.handover.acquire())).await;
        match (handover, waiters.completed.get()) {
            (_, Some(completed)) => Joined::Completed(completed.clone()),
            (Ok(Ok(handover)), None) => {
                handover.forget();
                member.leads = true;
                Joined::Leadership(Leadership(member))
            }
            _ if until < own_limit => Joined::Refused(Rejection::DeadlineExceeded),
            _ => Joined::Refused(Rejection::TimedOut),
        }
    }

    /// Leads a new flight, unless one is under way.
    pub(crate) fn try_lead(&self, key: K) -> Option<Leadership<K, T>> {
        self.enter(key, 0).map(|(member, _)| Leadership(member))
    }

    pub(crate) fn has_waiters(&self, FlightId { hash, id }: FlightId) -> bool {
        let flights = &self.shard(hash).lock().flights;
        flights.find(hash, |flight| flight.id == id).is_some_and(|flight| flight.members > 1)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &SharedShard<K, T> {
        // The table uses the lowest and highest bits.
        &self.shards[(hash >> 32) as usize % SHARDS]
    }

    /// How many flights are under way, and how many callers are in them.
    pub(crate) fn count(&self) -> (usize, usize) {
        self.shards.iter().fold((0, 0), |(flights, members), shard| {
            let here = &shard.lock().flights;
            (
                flights + here.len(),
                members + here.iter().map(|flight| flight.members).sum::<usize>(),
            )
        })
    }

    #[inline]
    fn enter(&self, key: K, max_waiters: usize) -> Option<Entered<K, T>> {
        let hash = self.hasher.hash_one(&key);
        let shard = self.shard(hash);
        let mut locked = shard.lock();
        let (id, waiters) = match locked.flights.find_mut(hash, |flight| flight.key == key) {
            Some(flight) if flight.members > max_waiters => return None,
            Some(flight) => {
                flight.members += 1;
                let waiters = || {
                    Arc::new(Waiters { completed: OnceLock::new(), handover: Semaphore::new(0) })
                };
                (flight.id, Some(flight.waiters.get_or_insert_with(waiters).clone()))
            }
            None => {
                locked.next_id += 1;
                let flight = Flight { key, hash, id: locked.next_id, members: 1, waiters: None };
                (locked.flights.insert_unique(hash, flight, |flight| flight.hash).get().id, None)
            }
        };
        Some((Member { shard: Some(shard.clone()), hash, id, leads: waiters.is_none() }, waiters))
    }
}

/// A caller's part in one flight. It goes by id, so it never touches a later flight for its key.
struct Member<K, T> {
    shard: Option<SharedShard<K, T>>,
    hash: u64,
    id: u64,
    leads: bool,
}

impl<K, T> Drop for Member<K, T> {
    fn drop(&mut self) {
        let Some(shard) = &self.shard else { return };
        let mut shard = shard.lock();
        let Ok(mut entry) = shard.flights.find_entry(self.hash, |flight| flight.id == self.id)
        else {
            return;
        };
        let flight = entry.get_mut();
        flight.members -= 1;
        match &flight.waiters {
            _ if flight.members == 0 => drop(entry.remove()),
            Some(waiters) if self.leads => waiters.handover.add_permits(1),
            _ => {}
        }
    }
}

/// The duty to complete a flight. If it is dropped instead, one waiter takes it over.
pub(crate) struct Leadership<K, T>(Member<K, T>);

/// Names one flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FlightId {
    hash: u64,
    id: u64,
}

impl<K, T> Leadership<K, T> {
    #[inline]
    pub(crate) fn flight(&self) -> FlightId {
        FlightId { hash: self.0.hash, id: self.0.id }
    }

    /// Ends the flight. `result` runs only if someone has waited.
    #[inline]
    pub(crate) fn complete(mut self, result: impl FnOnce() -> T) {
        let Member { shard, hash, id, .. } = &mut self.0;
        let flight = shard.take().and_then(|shard| {
            let mut shard = shard.lock();
            Some(shard.flights.find_entry(*hash, |flight| flight.id == *id).ok()?.remove().0)
        });
        if let Some(waiters) = flight.and_then(|flight| flight.waiters) {
            waiters.completed.get_or_init(result);
            waiters.handover.close();
        }
    }
}

#[cfg(test)]
mod tests;
