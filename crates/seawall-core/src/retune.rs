//! Changing a layer's settings while calls go on.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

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
