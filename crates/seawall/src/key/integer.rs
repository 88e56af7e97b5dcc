//! Making an integer the same key whatever its type, so that `7` finds the state of `7u64`.

use std::hash::{Hash, Hasher};

/// Writes every integer of up to 64 bits as a `u64`.
#[derive(Debug)]
pub(super) struct Widening<H>(pub(super) H);

macro_rules! widen {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(&mut self, number: $type) {
            self.0.write_u64(number as u64);
        }
    )*};
}

impl<H: Hasher> Hasher for Widening<H> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.finish()
    }

    widen!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_usize: usize);
    widen!(write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_isize: isize);
}

/// The bytes of a key that is one integer, as an integer of `width` bytes would have them.
///
/// A shared store's names depend on the width, and they must stay as they are stored.
pub(super) fn resized(key: &impl Hash, width: usize) -> Option<Vec<u8>> {
    let (mut plain, mut wide) = (Writes::default(), Widening(Writes::default()));
    key.hash(&mut plain);
    key.hash(&mut wide);
    let ([plain], [wide]) = (&plain.0[..], &wide.0.0[..]) else { return None };
    let number = i64::from_ne_bytes(wide[..].try_into().ok()?);
    let bytes = i128::from(number).to_le_bytes();
    let (kept, cut) = bytes.split_at_checked(width)?;
    let fits = cut.iter().all(|byte| *byte == bytes[15]);
    (fits && plain.len() == size_of_val(key) && width.is_power_of_two()).then(|| kept.into())
}

#[derive(Default)]
struct Writes(Vec<Vec<u8>>);

impl Hasher for Writes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.push(bytes.into());
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}
