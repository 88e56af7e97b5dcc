//! Changing a layer's settings while calls go on.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tower::util::Either;

use crate::{protocol::Off, time::nanos};

/// A layer that can take another's rates, limits, thresholds and times, and keep its own state.
///
/// The other has been built, so its settings are sound. Those that shape the state, such as a
/// limiter's algorithm or a cache's size, must be the same in both.
pub trait Retune {
    /// Takes the settings of `model`.
    fn retune(&self, model: &Self);
}

#[doc(hidden)]
impl Retune for Off {
    fn retune(&self, _: &Self) {}
}

impl<L: Retune> Retune for Option<L> {
    fn retune(&self, model: &Self) {
        if let (Some(layer), Some(model)) = (self, model) {
            layer.retune(model);
        }
    }
}

impl<A: Retune, B: Retune> Retune for Either<A, B> {
    fn retune(&self, model: &Self) {
        match (self, model) {
            (Self::Left(layer), Self::Left(model)) => layer.retune(model),
            (Self::Right(layer), Self::Right(model)) => layer.retune(model),
            _ => {}
        }
    }
}

/// Settings that every call reads. Until they first change, that takes no atomic write.
#[derive(Debug)]
pub(crate) struct Live<T> {
    built: T,
    changed: OnceLock<ArcSwap<T>>,
}

impl<T: Copy> Live<T> {
    pub(crate) fn new(built: T) -> Self {
        Self { built, changed: OnceLock::new() }
    }

    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        let changed;
        read(match self.changed.get() {
            None => &self.built,
            Some(latest) => {
                changed = **latest.load();
                &changed
            }
        })
    }

    pub(crate) fn get(&self) -> T {
        self.read(|settings| *settings)
    }

    pub(crate) fn replace(&self, settings: T) -> T {
        *self.changed.get_or_init(|| ArcSwap::from_pointee(self.built)).swap(settings.into())
    }
}

/// An optional time that every call reads, and that can change meanwhile.
#[derive(Debug)]
pub(crate) struct LiveTime(AtomicU64);

impl LiveTime {
    const NONE: u64 = u64::MAX;

    pub(crate) fn new(time: impl Into<Option<Duration>>) -> Self {
        Self(time.into().map_or(Self::NONE, nanos).into())
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Duration> {
        Some(self.0.load(Relaxed)).filter(|time| *time != Self::NONE).map(Duration::from_nanos)
    }
}

impl Clone for LiveTime {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

impl Retune for LiveTime {
    fn retune(&self, model: &Self) {
        self.0.store(model.0.load(Relaxed), Relaxed);
    }
}
