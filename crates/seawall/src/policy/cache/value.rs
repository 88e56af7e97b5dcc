//! What a cache must know of its keys and values.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

/// A key or value whose size a cache can count.
///
/// A type that serde can serialize needs no impl: see [`Cache::serde_builder`](super::Cache::serde_builder).
#[diagnostic::on_unimplemented(
    message = "a cache cannot tell how much memory `{Self}` takes",
    note = "if it implements `Serialize`, start with `Cache::serde_builder()` in place of `Cache::builder()`",
    note = "otherwise implement `seawall::cache::Cacheable` for it, or start with \
            `Cache::weighed_by(|key, value| bytes)`"
)]
pub trait Cacheable {
    /// The bytes that it owns on the heap, beyond its own `size_of`.
    fn heap_size(&self) -> usize;

    /// Whether it says that the thing asked for does not exist, as `None` does.
    fn is_not_found(&self) -> bool {
        false
    }
}

macro_rules! without_heap {
    ($($type:ty),+) => {$(
        impl Cacheable for $type {
            fn heap_size(&self) -> usize {
                0
            }
        }
    )+};
}

without_heap!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64);
without_heap!((), bool, char, str, &'static str, Duration, SystemTime, IpAddr);

impl Cacheable for String {
    fn heap_size(&self) -> usize {
        self.capacity()
    }
}

impl<T: Cacheable> Cacheable for Option<T> {
    fn heap_size(&self) -> usize {
        self.as_ref().map_or(0, T::heap_size)
    }

    fn is_not_found(&self) -> bool {
        self.is_none()
    }
}

impl<T: Cacheable> Cacheable for [T] {
    fn heap_size(&self) -> usize {
        self.iter().map(T::heap_size).sum()
    }
}

impl<T: Cacheable, const N: usize> Cacheable for [T; N] {
    fn heap_size(&self) -> usize {
        self.as_slice().heap_size()
    }
}

macro_rules! pointers {
    ($($pointer:ident),+) => {$(
        impl<T: Cacheable + ?Sized> Cacheable for $pointer<T> {
            fn heap_size(&self) -> usize {
                size_of_val::<T>(self) + T::heap_size(self)
            }

            fn is_not_found(&self) -> bool {
                T::is_not_found(self)
            }
        }
    )+};
}

pointers!(Box, Arc);

macro_rules! collections {
    ($($collection:ident<T $(, $hasher:ident)?> by $room:ident),+) => {$(
        impl<T: Cacheable $(, $hasher)?> Cacheable for $collection<T $(, $hasher)?> {
            fn heap_size(&self) -> usize {
                self.$room() * size_of::<T>() + self.iter().map(T::heap_size).sum::<usize>()
            }
        }
    )+};
}

collections!(Vec<T> by capacity, VecDeque<T> by capacity, HashSet<T, S> by capacity, BTreeSet<T> by len);

macro_rules! maps {
    ($($map:ident<K, V $(, $hasher:ident)?> by $room:ident),+) => {$(
        impl<K: Cacheable, V: Cacheable $(, $hasher)?> Cacheable for $map<K, V $(, $hasher)?> {
            fn heap_size(&self) -> usize {
                let owned = self.iter().map(|(key, value)| key.heap_size() + value.heap_size());
                self.$room() * size_of::<(K, V)>() + owned.sum::<usize>()
            }
        }
    )+};
}

maps!(HashMap<K, V, S> by capacity, BTreeMap<K, V> by len);

macro_rules! tuples {
    ($(($($part:ident $index:tt),+)),+) => {$(
        impl<$($part: Cacheable),+> Cacheable for ($($part,)+) {
            fn heap_size(&self) -> usize {
                0 $(+ self.$index.heap_size())+
            }
        }
    )+};
}

tuples!((A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3));
