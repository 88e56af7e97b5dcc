//! The bytes of a record in a shared store. `docs/redis.md` describes them.

use std::time::Duration;

use super::entry::Lifetime;
use crate::{
    key::{Digest, Digester},
    policy::share::Kind,
    store::Place,
    util::time::FOREVER,
};

const VERSION: u8 = 1;
const KINDS: [Kind; 3] = [Kind::Found, Kind::NotFound, Kind::Unshareable];

/// Turns a cache's keys and values into bytes that every instance reads alike.
pub trait Codec<K, V>: Send + Sync + 'static {
    /// Bytes that are equal only for equal keys. They are hashed, never stored. `None` gives the
    /// key a name that no other instance knows.
    fn key(&self, key: &K) -> Option<Vec<u8>>;

    /// The value's bytes, or `None` to keep it in the local tier alone.
    fn encode(&self, value: &V) -> Option<Vec<u8>>;

    /// The value, or `None` unless these bytes are surely one of this type.
    fn decode(&self, bytes: &[u8]) -> Option<V>;
}

/// Everything in a record but its version and checksum.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Envelope<'a> {
    pub(super) kind: Kind,
    pub(super) lifetime: Lifetime,
    pub(super) tags: Vec<Digest>,
    pub(super) value: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(super) fn seal(&self, place: &Place) -> Vec<u8> {
        let kind = KINDS.iter().position(|kind| *kind == self.kind).unwrap_or_default();
        let mut writer = Writer(vec![VERSION, kind as u8]);
        let Lifetime { age, ttl, revalidate, on_error } = self.lifetime;
        // Rounded down to zero, it would say that the value is for its first caller alone.
        let ttl = if ttl.is_zero() { ttl } else { ttl.max(Duration::from_millis(1)) };
        for time in [age, ttl, revalidate, on_error] {
            writer.number(time.min(FOREVER).as_millis() as u64);
        }
        writer.number(self.tags.len() as u64);
        writer.0.extend(self.tags.iter().flat_map(|tag| tag.0));
        writer.bytes(self.value);
        let checksum = checksum(&writer.0, place);
        writer.0.extend(checksum.0);
        writer.0
    }

    /// `None` for a record that is damaged, misplaced, or of a version that this code does not know.
    pub(super) fn open(record: &'a [u8], place: &Place) -> Option<Self> {
        let (content, sum) = record.split_last_chunk()?;
        let mut reader = Reader(content);
        let [version, kind] = reader.array()?;
        if version != VERSION || checksum(content, place) != Digest(*sum) {
            return None;
        }
        let mut time = || reader.number().map(Duration::from_millis);
        let lifetime =
            Lifetime { age: time()?, ttl: time()?, revalidate: time()?, on_error: time()? };
        let tags =
            (0..reader.number()?).map(|_| reader.array().map(Digest)).collect::<Option<_>>()?;
        Some(Self { kind: *KINDS.get(usize::from(kind))?, lifetime, tags, value: reader.bytes()? })
    }
}

fn checksum(content: &[u8], place: &Place) -> Digest {
    Digester::new("record").field(place.resource.0).field(place.variant.0).field(content).digest()
}

/// Writes numbers as eight big-endian bytes, and byte strings after their length.
#[derive(Debug, Default)]
pub(crate) struct Writer(pub Vec<u8>);

impl Writer {
    /// Writes a number.
    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    /// Writes a byte string.
    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend(bytes);
        self
    }
}

/// Reads what a [`Writer`] wrote. Each method gives `None` if the input ends too soon.
#[derive(Debug)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Reads a number.
    pub(crate) fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Reads a byte string.
    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}
