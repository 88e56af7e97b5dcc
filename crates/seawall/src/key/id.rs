//! A key of any type and length, reduced to sixteen bytes.

use std::{
    fmt,
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::LazyLock,
};

use siphasher::sip128::{Hasher128, SipHasher13};

use super::{
    Digest, Digester,
    integer::{Widening, resized},
};

/// Stands for a key without holding it, so a long key costs no memory and a secret one is not kept.
///
/// It is a 128-bit SipHash under a random secret, so callers cannot make two keys collide. It
/// means nothing in another process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyId(u64, u64);

impl KeyId {
    /// The id of a key. `&str` and `String` give the same id, as do equal integers of up to 64 bits.
    pub fn of(key: impl Hash) -> Self {
        let mut hasher = Widening(Self::hasher());
        key.hash(&mut hasher);
        Self::finish(&hasher.0)
    }

    #[inline]
    pub(super) fn of_bytes(bytes: &[u8]) -> Self {
        let hash = Self::hasher().hash(bytes);
        Self(hash.h1, hash.h2)
    }

    /// As [`of`](Self::of), for a layer with a shared store whose own keys have this size.
    pub(crate) fn of_shared_key(key: &impl Hash, size: Option<usize>) -> Self {
        let mut digester = Digester::of_key();
        match size.and_then(|size| resized(key, size)) {
            Some(integer) => digester.write(&integer),
            None => key.hash(&mut digester),
        }
        Self::of_shared(digester.digest())
    }

    /// The id of a key that other instances know too. It is that name, masked so that callers
    /// cannot tell where in a table it goes.
    pub(crate) fn of_shared(name: Digest) -> Self {
        let name = u128::from_be_bytes(name.0);
        let (high, low) = ((name >> 64) as u64, name as u64);
        let masked = low ^ Self::of(high).0;
        Self(masked, high ^ Self::of(masked).0)
    }

    /// Undoes [`of_shared`](Self::of_shared).
    pub(crate) fn shared_name(self) -> Digest {
        let high = self.1 ^ Self::of(self.0).0;
        Self(high, self.0 ^ Self::of(high).0).digest()
    }

    #[inline]
    pub(super) fn hasher() -> SipHasher13 {
        static SECRET: LazyLock<[u64; 2]> = LazyLock::new(|| {
            let random = RandomState::new();
            [random.hash_one(0), random.hash_one(1)]
        });
        SipHasher13::new_with_keys(SECRET[0], SECRET[1])
    }

    #[inline]
    pub(super) fn finish(hasher: &SipHasher13) -> Self {
        let hash = hasher.finish128();
        Self(hash.h1, hash.h2)
    }

    /// A digest that only this process can arrive at.
    pub(crate) fn digest(self) -> Digest {
        Digest((u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes())
    }

    /// Independent of the half that places the key within its shard.
    #[inline]
    pub(super) fn shard(self) -> usize {
        self.1 as usize
    }
}

impl Hash for KeyId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyId({:016x})", self.0)
    }
}
