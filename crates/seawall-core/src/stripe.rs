//! Giving each thread a cache line of its own, where all would otherwise write to one.

use std::{
    array,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

const STRIPES: usize = 8;

/// One value for each of a few groups of threads.
#[derive(Debug, Default)]
pub(crate) struct Stripes<T>([T; STRIPES]);

#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct OwnLine<T>(pub(crate) T);

impl<T> Stripes<T> {
    /// This thread's.
    #[inline]
    pub(crate) fn local(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed));
        &self.0[STRIPE.with(|stripe| *stripe) % STRIPES]
    }

    pub(crate) fn all(&self) -> &[T] {
        &self.0
    }
}

/// A layer's state, which every call keeps alive, with a reference count for each stripe.
#[derive(Debug)]
pub(crate) struct Spread<T>(Arc<(Arc<T>, Stripes<Held<T>>)>);

/// One call's reference to a layer's state.
#[derive(Debug)]
pub(crate) struct Held<T>(Arc<OwnLine<Arc<T>>>);

impl<T> Spread<T> {
    pub(crate) fn new(state: impl Into<Arc<T>>) -> Self {
        let state = state.into();
        let stripes = Stripes(array::from_fn(|_| Held::new(state.clone())));
        Self(Arc::new((state, stripes)))
    }

    /// The reference for this thread's calls to clone.
    #[inline]
    pub(crate) fn local(&self) -> &Held<T> {
        self.0.1.local()
    }
}

impl<T> Held<T> {
    pub(crate) fn new(state: Arc<T>) -> Self {
        Self(Arc::new(OwnLine(state)))
    }

    /// Whether it has a clone.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl<T> Clone for Spread<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Held<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Spread<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.0
    }
}
