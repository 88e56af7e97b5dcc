//! How an invalidation finds what it outdates: entries, and loads that are still under way.
//!
//! Each resource and tag in use has one [`Generation`], held by the entries and loads that depend on it.
//! An invalidation ends that generation, so later loads get a new one. Nothing is scanned,
//! and a generation takes memory only while something holds it.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{
    key::Digest,
    store::{Change, Target},
    util::{
        sync::{AtomicU64, Mutex},
        time::Epoch,
    },
};

/// How many invalidations of tags a load can sleep through and still be stored.
const RECENT_TAGS: usize = 4096;
/// How many secondary variants of one resource the local tier holds.
const MAX_VARIANTS: usize = 256;
/// How long a store that gives signs of life may be silent.
const MAX_SILENCE: Duration = Duration::from_secs(4);
const VALID: u64 = u64::MAX;

/// The number of invalidations so far, which orders them against loads and callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

#[derive(Debug)]
pub(super) struct Registry {
    state: Mutex<RegistryState>,
    moment: AtomicU64,
}

#[derive(Debug, Default)]
struct RegistryState {
    generations: HashMap<Digest, Weak<Generation>>,
    next_id: u64,
    /// A load learns its tags only at its end, so it must then look back.
    recent_tags: VecDeque<(Moment, Digest)>,
    /// The latest moment that has dropped out of `recent_tags`.
    forgotten: u64,
    subscription: Arc<Subscription>,
}

/// A period in which this instance either received every invalidation or may have missed some.
#[derive(Debug, Default)]
struct Subscription {
    deaf_since: OnceLock<Instant>,
    /// The store's first sign of life, and the nanoseconds from that to its latest.
    heard_until: OnceLock<(Epoch, AtomicU64)>,
}

#[derive(Debug)]
struct Generation {
    id: u64,
    name: Digest,
    invalidated_at: AtomicU64,
    /// For a resource, when a write last may have changed it. Zero if none has.
    expired_at: AtomicU64,
    registry: Weak<Registry>,
    /// For a resource, its secondary variants from the least recently stored. Most have none.
    variants: OnceLock<Box<Mutex<VecDeque<Digest>>>>,
}

pub(super) type GenerationId = (u64, u64);

/// What one load or entry depends on.
#[derive(Clone, Debug)]
pub(super) struct Generations {
    resource: Arc<Generation>,
    tags: Box<[Arc<Generation>]>,
    taken_at: Moment,
    pub(super) taken: Instant,
    /// Whether the shared store had the value as expired.
    came_expired: bool,
    subscription: Arc<Subscription>,
}

impl Registry {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), moment: AtomicU64::new(0) })
    }

    pub(super) fn moment(&self) -> Moment {
        Moment(self.moment.load(SeqCst))
    }

    /// To be called before the value is read from anywhere.
    pub(super) fn generations(self: &Arc<Self>, resource: Digest) -> Generations {
        let mut state = self.state.lock();
        let (resource, subscription) =
            (self.generation(&mut state, resource), state.subscription.clone());
        Generations {
            resource,
            tags: Box::default(),
            taken_at: self.moment(),
            taken: Instant::now(),
            came_expired: false,
            subscription,
        }
    }

    /// Adds the tags that the value turned out to have.
    pub(super) fn tag(self: &Arc<Self>, generations: Generations, tags: &[Digest]) -> Generations {
        if tags.is_empty() {
            return generations;
        }
        let mut state = self.state.lock();
        let since =
            state.recent_tags.partition_point(|(moment, _)| *moment <= generations.taken_at);
        let invalidated_at = if state.forgotten > generations.taken_at.0 {
            Some(Moment(generations.taken_at.0 + 1))
        } else {
            state.recent_tags.range(since..).find(|(_, tag)| tags.contains(tag)).map(|hit| hit.0)
        };
        let tags = match invalidated_at {
            Some(moment) => [Generation::invalidated(moment)].into(),
            None => tags.iter().map(|tag| self.generation(&mut state, *tag)).collect(),
        };
        // Dropping a generation takes the lock.
        drop(state);
        Generations { tags, ..generations }
    }

    pub(super) fn apply(&self, change: Change) {
        match change {
            Change::Invalidate(target) => self.invalidate(target),
            Change::Expire(resource) => self.expire(resource),
        }
    }

    /// What has been loaded of the resource, or is being loaded, is no longer fresh.
    fn expire(&self, resource: Digest) {
        let state = self.state.lock();
        let generation = state.generations.get(&resource).and_then(Weak::upgrade);
        if let Some(generation) = &generation {
            generation.expired_at.store(self.moment.fetch_add(1, SeqCst) + 1, SeqCst);
        }
        // Dropping a generation takes the lock.
        drop(state);
    }

    pub(super) fn invalidate(&self, target: Target) {
        let mut state = self.state.lock();
        let moment = self.moment.fetch_add(1, SeqCst) + 1;
        if let Target::Tag(tag) = target {
            if state.recent_tags.len() == RECENT_TAGS {
                state.forgotten = state.recent_tags.pop_front().map_or(0, |(moment, _)| moment.0);
            }
            state.recent_tags.push_back((Moment(moment), tag));
        }
        let invalidated: Vec<_> = match target {
            Target::Resource(name) | Target::Tag(name) => {
                state.generations.remove(&name).iter().filter_map(Weak::upgrade).collect()
            }
            Target::Everything => {
                std::mem::take(&mut state.generations).values().filter_map(Weak::upgrade).collect()
            }
        };
        for generation in &invalidated {
            generation.invalidated_at.store(moment, SeqCst);
        }
        // Dropping a generation takes the lock.
        drop(state);
    }

    /// What has been loaded so far, and is until `start_hearing`, may miss an invalidation.
    pub(super) fn stop_hearing(&self, since: Instant) {
        self.state.lock().subscription.deaf_since.get_or_init(|| since);
    }

    pub(super) fn start_hearing(&self) {
        let subscription = &mut self.state.lock().subscription;
        if subscription.deaf_since.get().is_some() {
            *subscription = Arc::default();
        }
    }

    pub(super) fn heard_until(&self, until: Instant) {
        let subscription = &self.state.lock().subscription;
        let (first, latest) =
            subscription.heard_until.get_or_init(|| (Epoch::at(until), AtomicU64::new(0)));
        latest.store(first.nanos_at(until), SeqCst);
    }

    fn generation(self: &Arc<Self>, state: &mut RegistryState, name: Digest) -> Arc<Generation> {
        state.generations.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            state.next_id += 1;
            let (invalidated_at, registry) = (AtomicU64::new(VALID), Arc::downgrade(self));
            let generation = Arc::new(Generation {
                id: state.next_id,
                name,
                invalidated_at,
                expired_at: AtomicU64::new(0),
                registry,
                variants: OnceLock::new(),
            });
            state.generations.insert(name, Arc::downgrade(&generation));
            generation
        })
    }
}

impl Generation {
    fn invalidated(moment: Moment) -> Arc<Self> {
        let invalidated_at = AtomicU64::new(moment.0);
        Arc::new(Self {
            id: 0,
            name: Digest::default(),
            invalidated_at,
            expired_at: AtomicU64::new(0),
            registry: Weak::new(),
            variants: OnceLock::new(),
        })
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        let Some(registry) = self.registry.upgrade() else { return };
        let generations = &mut registry.state.lock().generations;
        if generations.get(&self.name).is_some_and(|generation| generation.strong_count() == 0) {
            generations.remove(&self.name);
        }
    }
}

impl Generations {
    /// The memory that one generation takes, its place in the registry included.
    pub(super) const GENERATION_SIZE: usize = size_of::<Generation>() + 16 + 48;

    pub(super) fn resource(&self) -> Digest {
        self.resource.name
    }

    /// Differs for loads of one resource before and after it is invalidated or expired.
    pub(super) fn generation(&self) -> GenerationId {
        (self.resource.id, self.resource.expired_at.load(SeqCst))
    }

    pub(super) fn expired(self) -> Self {
        Self { came_expired: true, ..self }
    }

    /// Whether the resource may have changed since the value was read.
    #[inline]
    pub(super) fn are_expired(&self) -> bool {
        self.came_expired || self.resource.expired_at.load(SeqCst) > self.taken_at.0
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = Digest> {
        self.tags.iter().map(|tag| tag.name)
    }

    /// Counts a secondary variant of the resource, and names the one that must make way for it.
    pub(super) fn admit_variant(&self, variant: Digest) -> Option<Digest> {
        let mut variants = self.resource.variants.get_or_init(Box::default).lock();
        variants.retain(|other| *other != variant);
        let oldest = if variants.len() == MAX_VARIANTS { variants.pop_front() } else { None };
        variants.push_back(variant);
        oldest
    }

    pub(super) fn count(&self) -> usize {
        1 + self.tags.len()
    }

    #[inline]
    pub(super) fn are_valid(&self) -> bool {
        self.were_valid_at(Moment(VALID - 1))
    }

    /// A caller that came before an invalidation may still be given what it waited for.
    #[inline]
    pub(super) fn were_valid_at(&self, moment: Moment) -> bool {
        let valid =
            |generation: &Arc<Generation>| generation.invalidated_at.load(SeqCst) > moment.0;
        valid(&self.resource) && self.tags.iter().all(valid)
    }

    /// Since when an invalidation may have gone unheard.
    #[inline]
    pub(super) fn deaf_since(&self, now: Instant) -> Option<Instant> {
        self.subscription.deaf_since.get().copied().or_else(|| {
            let (first, latest) = self.subscription.heard_until.get()?;
            Some(first.instant_at(latest.load(SeqCst))).filter(|heard| now > *heard + MAX_SILENCE)
        })
    }
}

#[cfg(test)]
mod tests;
