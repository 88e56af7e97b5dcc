//! A name for a key that every process agrees on.

use std::{
    fmt,
    hash::Hasher,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use smallvec::SmallVec;

use super::KeyId;

/// Room on the stack for the fields of most digests.
const USUAL_SIZE: usize = 256;

/// A 128-bit name. In a shared store it is the start of a BLAKE3 hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    /// One that no other call, in any process, returns.
    pub fn unique() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        KeyId::of(("unique", MADE.fetch_add(1, Relaxed))).digest()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Who must agree on a digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// This process. The hash is then that of a [`KeyId`], which is far quicker.
    Process,
    /// Every instance.
    Fleet,
}

impl Reach {
    /// The digest of the fields that `write` gives, which for the fleet is a [`Digester`]'s.
    #[inline]
    pub fn digest(self, kind: &str, write: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Digest {
        if self == Self::Fleet {
            let mut digester = Digester::new(kind);
            write(&mut |field| _ = digester.field(field));
            return digester.digest();
        }
        // Each write to a hasher costs as much as dozens of bytes do.
        let mut all = SmallVec::<[u8; USUAL_SIZE]>::new();
        let mut add = |field: &[u8]| {
            match u8::try_from(field.len()) {
                Ok(length) if length < u8::MAX => all.push(length),
                _ => all.extend([u8::MAX].into_iter().chain(field.len().to_le_bytes())),
            }
            all.extend_from_slice(field);
        };
        add(kind.as_bytes());
        write(&mut add);
        KeyId::of_bytes(&all).digest()
    }
}

/// Makes a [`Digest`] of a list of fields.
#[derive(Debug)]
pub(crate) struct Digester(blake3::Hasher);

impl Digester {
    /// Starts a digest. Digests of different kinds never meet.
    #[inline]
    pub(crate) fn new(kind: &str) -> Self {
        let mut digester = Self(blake3::Hasher::new());
        digester.field(kind);
        digester
    }

    /// Starts the digest of a user's key.
    pub(crate) fn of_key() -> Self {
        Self::new("key")
    }

    /// Adds a field with its length, so that no two lists of fields read the same.
    pub(crate) fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.0.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
        self
    }

    /// The digest of the fields so far.
    pub(crate) fn digest(&self) -> Digest {
        let hash = self.0.finalize();
        Digest(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

macro_rules! little_endian {
    ($($method:ident: $type:ty as $written:ty),*) => {$(
        fn $method(&mut self, number: $type) {
            self.field((number as $written).to_le_bytes());
        }
    )*};
}

/// Each write is a field, and integers are written alike on every processor.
impl Hasher for Digester {
    fn write(&mut self, bytes: &[u8]) {
        self.field(bytes);
    }

    fn finish(&self) -> u64 {
        u128::from_le_bytes(self.digest().0) as u64
    }

    little_endian!(write_u8: u8 as u8, write_u16: u16 as u16, write_u32: u32 as u32);
    little_endian!(write_u64: u64 as u64, write_u128: u128 as u128, write_usize: usize as u64);
    little_endian!(write_i8: i8 as i8, write_i16: i16 as i16, write_i32: i32 as i32);
    little_endian!(write_i64: i64 as i64, write_i128: i128 as i128, write_isize: isize as i64);
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_same_bytes_differ_wherever_they_are_split() {
        for reach in [Reach::Process, Reach::Fleet] {
            for byte in [0, u8::MAX] {
                let bytes = [byte; 600];
                let split_at = |at| {
                    let (first, second) = bytes.split_at(at);
                    reach.digest("test", |field| [first, second].into_iter().for_each(field))
                };
                assert_eq!((0..=600).map(split_at).collect::<HashSet<_>>().len(), 601);
            }
        }
    }
}
