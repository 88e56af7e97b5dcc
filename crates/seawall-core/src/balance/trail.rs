//! How a retry or a hedge tells a balancer, through any layers between, where it has been.

use std::cell::Cell;

/// How many endpoints a call remembers.
const REMEMBERED: usize = 7;

/// Endpoints by id, latest first, where zero is none.
type Endpoints = [u32; REMEMBERED];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Trail {
    /// Those of earlier attempts. This attempt's own are apart, so that a service that makes several
    /// calls in one attempt is not steered away from the endpoint that its key belongs to.
    earlier: Endpoints,
    /// More than one if the attempt was itself retried or hedged.
    picked: Endpoints,
    has_untried: bool,
}

thread_local! {
    static CURRENT: Cell<Trail> = const { Cell::new(Trail::after([0; REMEMBERED])) };
}

impl Trail {
    const fn after(earlier: Endpoints) -> Self {
        Self { earlier, picked: [0; REMEMBERED], has_untried: false }
    }

    /// The trail of a first attempt, which goes on from that of any retry or hedge further out.
    #[inline]
    pub(crate) fn begin() -> Self {
        Self::after(Self::current().earlier)
    }

    /// Makes this the current trail while `work` runs.
    #[inline]
    pub(crate) fn scope<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a mut Trail, Trail);

        impl Drop for Restore<'_> {
            #[inline]
            fn drop(&mut self) {
                *self.0 = CURRENT.get();
                self.1.learn_from(self.0);
                CURRENT.set(self.1);
            }
        }

        let outer = CURRENT.replace(*self);
        let _restore = Restore(self, outer);
        work()
    }

    /// The trail of the attempt after this one.
    pub(crate) fn next(mut self) -> Self {
        for endpoint in oldest_first(self.picked) {
            push(&mut self.earlier, endpoint);
        }
        Self::after(self.earlier)
    }

    /// Whether this attempt met a balancer that has an endpoint to offer the next.
    #[inline]
    pub(crate) fn has_untried(&self) -> bool {
        self.has_untried
    }

    #[inline]
    fn learn_from(&mut self, inner: &Self) {
        for endpoint in oldest_first(inner.picked) {
            if !self.picked.contains(&endpoint) {
                push(&mut self.picked, endpoint);
                self.has_untried = inner.has_untried;
            }
        }
    }

    #[inline]
    pub(super) fn current() -> Self {
        CURRENT.get()
    }

    /// How many attempts ago the endpoint was tried. More is better, and never is best.
    #[inline]
    pub(super) fn distance(&self, endpoint: u32) -> usize {
        self.earlier.iter().position(|tried| *tried == endpoint).unwrap_or(REMEMBERED)
    }

    #[inline]
    pub(super) fn has_tried(&self, endpoint: u32) -> bool {
        self.earlier.contains(&endpoint)
    }

    #[inline]
    pub(super) fn is_repeat(&self) -> bool {
        self.earlier[0] != 0
    }

    #[inline]
    pub(super) fn pick(self, endpoint: u32, has_untried: bool) {
        let mut picked = [0; REMEMBERED];
        picked[0] = endpoint;
        CURRENT.set(Self { picked, has_untried, ..self });
    }
}

#[inline]
fn oldest_first(endpoints: Endpoints) -> impl Iterator<Item = u32> {
    endpoints.into_iter().rev().filter(|endpoint| *endpoint != 0)
}

fn push(endpoints: &mut Endpoints, latest: u32) {
    endpoints.rotate_right(1);
    endpoints[0] = latest;
}
