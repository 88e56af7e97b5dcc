use std::{
    fmt::{self, Display},
    sync::Arc,
};

use super::{
    FilterState,
    bits::{Bitmap, positions},
    digest,
    state::LocalFilter,
};
use crate::store::StoreError;

/// A filter being loaded anew. Give it every key with [`extend`](Extend::extend), in as many
/// batches as you like, then [`finish`](Self::finish). Dropping it changes nothing.
#[must_use]
pub struct Rebuild {
    filter: Arc<FilterState>,
    bitmap: Bitmap,
    generation: u64,
    stamp: String,
}

impl Rebuild {
    pub(super) async fn begin(filter: Arc<FilterState>) -> Result<Self, StoreError> {
        let stamp = match &filter.shared {
            Some(shared) => shared.store.begin_rebuild(&filter.shape).await?,
            None => String::new(),
        };
        let generation = filter.local.read().generation;
        Ok(Self { bitmap: Bitmap::empty(&filter.shape), filter, generation, stamp })
    }

    /// Puts the new filter in place of the old, in one step.
    ///
    /// An error means that the store was not reached, or may have lost inserts since the rebuild
    /// began. Start again.
    pub async fn finish(mut self) -> Result<(), StoreError> {
        let filter = self.filter;
        if let Some(shared) = &filter.shared {
            return shared.store.finish_rebuild(&filter.shape, &self.stamp, &self.bitmap.0).await;
        }
        let LocalFilter { live, inserts, generation } = &mut *filter.local.write();
        // A rebuild that finished in the meantime may have taken inserts with it.
        if *generation != self.generation {
            live.merge(&self.bitmap);
        } else if let Some(inserts) = inserts {
            inserts.carry_into(&mut self.bitmap);
            (*live, *generation) = (self.bitmap, self.generation + 1);
        }
        Ok(())
    }
}

impl fmt::Debug for Rebuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rebuild").field("filter", &self.filter).finish_non_exhaustive()
    }
}

impl<K: Display> Extend<K> for Rebuild {
    fn extend<I: IntoIterator<Item = K>>(&mut self, keys: I) {
        for key in keys {
            self.bitmap.set(positions(&self.filter.shape, digest(key)));
        }
    }
}
