//! A bound on the bytes of copied bodies, whether they are stored or still being sent.
//!
//! A caller that reads slowly keeps its body alive after the cache has evicted it. So a copy
//! counts from its first byte until its last holder lets go.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

/// The least that bodies may take beyond what is stored.
const LEAST_IN_FLIGHT: usize = 32 << 20;

/// Clones share it.
#[derive(Clone, Debug)]
pub(super) struct ByteBudget(Arc<AtomicUsize>);

impl ByteBudget {
    pub(super) fn unlimited() -> Self {
        Self(Arc::new(AtomicUsize::new(usize::MAX)))
    }

    /// Allows what a cache stores, and half as much again for bodies in flight.
    pub(super) fn limit_for(&self, max_size: u64, max_body_size: usize) {
        let stored = usize::try_from(max_size).unwrap_or(usize::MAX);
        let in_flight = (stored / 2).max(max_body_size.saturating_mul(2)).max(LEAST_IN_FLIGHT);
        self.0.store(stored.saturating_add(in_flight), Relaxed);
    }

    pub(super) fn buffer(&self) -> Buffer {
        Buffer { data: Vec::new(), reserved: 0, budget: self.clone() }
    }
}

/// Bytes that count against a [`ByteBudget`] until they are dropped.
#[derive(Debug)]
pub(super) struct Buffer {
    data: Vec<u8>,
    reserved: usize,
    budget: ByteBudget,
}

#[derive(Debug)]
pub(super) struct OverBudget;

impl Buffer {
    /// Makes room for this many bytes in all.
    pub(super) fn reserve(&mut self, total: usize) -> Result<(), OverBudget> {
        let more = total.saturating_sub(self.reserved);
        let take = |left: usize| left.checked_sub(more);
        self.budget.0.fetch_update(Relaxed, Relaxed, take).map_err(|_| OverBudget)?;
        self.reserved += more;
        Ok(())
    }

    /// Adds a copy, for a chunk may be a slice of a much larger buffer.
    pub(super) fn extend(&mut self, chunk: &[u8]) -> Result<(), OverBudget> {
        let length = self.data.len() + chunk.len();
        if length > self.reserved {
            self.reserve(length.max(self.reserved * 2))?;
        }
        self.data.reserve_exact(self.reserved - self.data.len());
        self.data.extend_from_slice(chunk);
        Ok(())
    }

    /// Counts a whole body that has been reserved for. It is copied only if its memory is shared.
    pub(super) fn adopt(mut self, body: Bytes) -> Bytes {
        self.data = body.into();
        self.freeze()
    }

    /// Takes the bytes, and gives back the room that they did not need.
    pub(super) fn freeze(&mut self) -> Bytes {
        let mut frozen = std::mem::replace(self, self.budget.buffer());
        if frozen.data.is_empty() {
            return Bytes::new();
        }
        frozen.data.shrink_to_fit();
        self.budget.0.fetch_add(frozen.reserved - frozen.data.len(), Relaxed);
        frozen.reserved = frozen.data.len();
        Bytes::from_owner(frozen)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.budget.0.fetch_add(self.reserved, Relaxed);
    }
}
