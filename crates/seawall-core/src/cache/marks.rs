//! How an invalidation finds what it outdates: entries, and loads that are still under way.
//!
//! Each resource and tag in use has one [`Mark`], held by the entries and loads that depend on it.
//! Invalidating strikes the mark and forgets it, so later loads get a new one. Nothing is scanned,
//! and a mark takes memory only while something holds it.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock, Weak, atomic::Ordering::SeqCst},
};

use tokio::time::Instant;

use crate::{
    key::Digest,
    store::Target,
    sync::{AtomicU64, Mutex},
};

/// How many invalidations of tags a load can sleep through and still be stored.
const RECENT_TAGS: usize = 4096;
/// How many secondary variants of one resource the local tier holds.
const MAX_VARIANTS: usize = 256;
const UNSTRUCK: u64 = u64::MAX;

/// The number of invalidations so far, which orders them against loads and callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

#[derive(Debug)]
pub(super) struct Registry {
    state: Mutex<State>,
    moment: AtomicU64,
}

#[derive(Debug, Default)]
struct State {
    marks: HashMap<Digest, Weak<Mark>>,
    next_id: u64,
    /// A load learns its tags only at its end, so it must then look back.
    recent_tags: VecDeque<(Moment, Digest)>,
    /// The latest moment that has dropped out of `recent_tags`.
    forgotten: u64,
    era: Arc<Era>,
}

/// A spell of hearing every invalidation from other instances, or of possibly not.
#[derive(Debug, Default)]
struct Era {
    deaf_since: OnceLock<Instant>,
}

#[derive(Debug)]
struct Mark {
    id: u64,
    name: Digest,
    struck_at: AtomicU64,
    registry: Weak<Registry>,
    /// For a resource, its secondary variants from the least recently stored. Most have none.
    variants: OnceLock<Box<Mutex<VecDeque<Digest>>>>,
}

/// What one load or entry depends on.
#[derive(Clone, Debug)]
pub(super) struct Marks {
    resource: Arc<Mark>,
    tags: Box<[Arc<Mark>]>,
    taken_at: Moment,
    era: Arc<Era>,
}

impl Registry {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), moment: AtomicU64::new(0) })
    }

    pub(super) fn moment(&self) -> Moment {
        Moment(self.moment.load(SeqCst))
    }

    /// To be called before the value is read from anywhere.
    pub(super) fn marks(self: &Arc<Self>, resource: Digest) -> Marks {
        let mut state = self.state.lock();
        let (resource, era) = (self.mark(&mut state, resource), state.era.clone());
        Marks { resource, tags: Box::default(), taken_at: self.moment(), era }
    }

    /// Adds the tags that the value turned out to have.
    pub(super) fn tag(self: &Arc<Self>, marks: &Marks, tags: &[Digest]) -> Marks {
        if tags.is_empty() {
            return marks.clone();
        }
        let mut state = self.state.lock();
        let since = state.recent_tags.partition_point(|(moment, _)| *moment <= marks.taken_at);
        let struck_at = if state.forgotten > marks.taken_at.0 {
            Some(Moment(marks.taken_at.0 + 1))
        } else {
            state.recent_tags.range(since..).find(|(_, tag)| tags.contains(tag)).map(|hit| hit.0)
        };
        let tags = match struck_at {
            Some(moment) => [Mark::struck(moment)].into(),
            None => tags.iter().map(|tag| self.mark(&mut state, *tag)).collect(),
        };
        Marks { tags, ..marks.clone() }
    }

    pub(super) fn strike(&self, target: Target) {
        let mut state = self.state.lock();
        let moment = self.moment.fetch_add(1, SeqCst) + 1;
        if let Target::Tag(tag) = target {
            if state.recent_tags.len() == RECENT_TAGS {
                state.forgotten = state.recent_tags.pop_front().map_or(0, |(moment, _)| moment.0);
            }
            state.recent_tags.push_back((Moment(moment), tag));
        }
        let struck: Vec<_> = match target {
            Target::Resource(name) | Target::Tag(name) => {
                state.marks.remove(&name).iter().filter_map(Weak::upgrade).collect()
            }
            Target::Everything => {
                std::mem::take(&mut state.marks).values().filter_map(Weak::upgrade).collect()
            }
        };
        for mark in &struck {
            mark.struck_at.store(moment, SeqCst);
        }
        // Dropping a mark takes the lock.
        drop(state);
    }

    /// What has been loaded so far, and is until `start_hearing`, may miss an invalidation.
    pub(super) fn stop_hearing(&self, since: Instant) {
        self.state.lock().era.deaf_since.get_or_init(|| since);
    }

    pub(super) fn start_hearing(&self) {
        let era = &mut self.state.lock().era;
        if era.deaf_since.get().is_some() {
            *era = Arc::default();
        }
    }

    fn mark(self: &Arc<Self>, state: &mut State, name: Digest) -> Arc<Mark> {
        state.marks.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            state.next_id += 1;
            let (struck_at, registry) = (AtomicU64::new(UNSTRUCK), Arc::downgrade(self));
            let mark = Arc::new(Mark {
                id: state.next_id,
                name,
                struck_at,
                registry,
                variants: OnceLock::new(),
            });
            state.marks.insert(name, Arc::downgrade(&mark));
            mark
        })
    }
}

impl Mark {
    fn struck(moment: Moment) -> Arc<Self> {
        let struck_at = AtomicU64::new(moment.0);
        Arc::new(Self {
            id: 0,
            name: Digest::default(),
            struck_at,
            registry: Weak::new(),
            variants: OnceLock::new(),
        })
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let Some(registry) = self.registry.upgrade() else { return };
        let marks = &mut registry.state.lock().marks;
        if marks.get(&self.name).is_some_and(|mark| mark.strong_count() == 0) {
            marks.remove(&self.name);
        }
    }
}

impl Marks {
    /// The memory that one mark takes, its place in the registry included.
    pub(super) const MARK_SIZE: usize = size_of::<Mark>() + 16 + 48;

    pub(super) fn resource(&self) -> Digest {
        self.resource.name
    }

    /// Differs for loads of one resource before and after an invalidation.
    pub(super) fn generation(&self) -> u64 {
        self.resource.id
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
    pub(super) fn are_unstruck(&self) -> bool {
        self.were_unstruck_at(Moment(UNSTRUCK - 1))
    }

    /// A caller that came before an invalidation may still be given what it waited for.
    #[inline]
    pub(super) fn were_unstruck_at(&self, moment: Moment) -> bool {
        let unstruck = |mark: &Arc<Mark>| mark.struck_at.load(SeqCst) > moment.0;
        unstruck(&self.resource) && self.tags.iter().all(unstruck)
    }

    /// Since when an invalidation may have gone unheard.
    #[inline]
    pub(super) fn deaf_since(&self) -> Option<Instant> {
        self.era.deaf_since.get().copied()
    }
}

#[cfg(test)]
mod tests;
