//! Which bits a key sets, and a bitmap to set them in.

use tokio::time::Instant;

use crate::{
    key::Digest,
    store::{FilterShape, INSERT_GRACE},
};

/// Double hashing: the `i`th bit is `first + i × step`. It is part of the stored format.
pub(super) fn positions(shape: &FilterShape, key: Digest) -> impl Iterator<Item = u32> + use<> {
    let (key, size) = (u128::from_be_bytes(key.0), shape.bytes as u64 * 8);
    let (first, step) = ((key >> 64) as u64, key as u64);
    (0..shape.hashes)
        .map(move |index| (first.wrapping_add(step.wrapping_mul(index.into())) % size) as u32)
}

/// Bit 0 is the highest of the first byte, as in Redis.
pub(super) struct Bitmap(pub(super) Vec<u8>);

impl Bitmap {
    pub(super) fn empty(shape: &FilterShape) -> Self {
        Self(vec![0; shape.bytes])
    }

    pub(super) fn set(&mut self, bits: impl Iterator<Item = u32>) {
        for bit in bits {
            self.0[bit as usize / 8] |= 0x80 >> (bit % 8);
        }
    }

    pub(super) fn has(&self, mut bits: impl Iterator<Item = u32>) -> bool {
        bits.all(|bit| self.0[bit as usize / 8] & (0x80 >> (bit % 8)) != 0)
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }
}

/// The inserted keys that a rebuild keeps.
pub(super) struct Inserts {
    pub(super) recent: Bitmap,
    earlier: Bitmap,
    rotated: Option<Instant>,
}

impl Inserts {
    pub(super) fn new(shape: &FilterShape) -> Self {
        Self { recent: Bitmap::empty(shape), earlier: Bitmap::empty(shape), rotated: None }
    }

    /// Adds them to a rebuilt bitmap, and forgets those that have had their grace.
    pub(super) fn carry_into(&mut self, rebuilt: &mut Bitmap) {
        rebuilt.merge(&self.recent);
        rebuilt.merge(&self.earlier);
        if self.rotated.is_none_or(|rotated| rotated.elapsed() >= INSERT_GRACE) {
            std::mem::swap(&mut self.recent, &mut self.earlier);
            self.recent.0.fill(0);
            self.rotated = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests;
