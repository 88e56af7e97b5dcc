//! What a key filter needs of a store.

use std::{sync::Arc, time::Duration};

use super::StoreFuture;

/// How long an inserted key is kept by rebuilds that were not given it, as when its row had not
/// been committed yet.
pub const INSERT_GRACE: Duration = Duration::from_mins(10);

/// A Bloom filter that several instances share.
///
/// The *live* bitmap answers lookups. Inserted keys are also kept apart, for [`INSERT_GRACE`] and
/// through at least one rebuild, even while the filter is not loaded. A store that may have lost an
/// insert must answer [`Lookup::Unloaded`] until a rebuild that began after the loss has finished.
pub trait FilterStore: Send + Sync + 'static {
    /// Whether all these bits are set.
    fn look_up<'a>(&'a self, filter: &'a FilterShape, bits: &'a [u32]) -> StoreFuture<'a, Lookup>;

    /// Sets these bits. If the stored filter has another shape, unloads it.
    fn insert<'a>(&'a self, filter: &'a FilterShape, bits: &'a [u32]) -> StoreFuture<'a, ()>;

    /// Forgets the filter, and fails any rebuild that is under way.
    fn unload<'a>(&'a self, filter: &'a FilterShape) -> StoreFuture<'a, ()>;

    /// Makes sure that inserts are recorded from now on, and returns a stamp for `finish_rebuild`.
    fn begin_rebuild<'a>(&'a self, filter: &'a FilterShape) -> StoreFuture<'a, String>;

    /// Makes `bitmap`, with the inserts that are kept, live. If another rebuild has
    /// finished since the stamp, only adds `bitmap` to live. Fails if inserts may have been lost
    /// since the stamp. Bit 0 is the highest of the first byte.
    fn finish_rebuild<'a>(
        &'a self,
        filter: &'a FilterShape,
        stamp: &'a str,
        bitmap: &'a [u8],
    ) -> StoreFuture<'a, ()>;
}

/// A filter's name and size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilterShape {
    /// Its name.
    pub name: Arc<str>,
    /// The length of each bitmap.
    pub bytes: usize,
    /// How many bits each key sets.
    pub hashes: u32,
}

/// A store's answer to a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The filter cannot say.
    Unloaded,
    /// The filter's answer.
    Loaded {
        /// Whether every bit is set.
        present: bool,
        /// Changes with each rebuild.
        generation: u64,
    },
}
