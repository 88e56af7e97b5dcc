//! How a retry or a hedge tells a balancer, through any layers between, where it has been.

use std::cell::Cell;

/// How many endpoints a call remembers.
const REMEMBERED: usize = 7;

/// Endpoints by id, where zero is none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trail {
    /// Those of earlier attempts. This attempt's own is apart, so that a service that makes several
    /// calls in one attempt is not steered away from the endpoint that its key belongs to.
    earlier: [u32; REMEMBERED],
    picked: u32,
}

thread_local! {
    static CURRENT: Cell<Trail> = const { Cell::new(Trail { earlier: [0; REMEMBERED], picked: 0 }) };
}

impl Trail {
    /// Makes this the current trail while `work` runs.
    #[inline]
    pub(crate) fn scope<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a mut Trail, Trail);

        impl Drop for Restore<'_> {
            #[inline]
            fn drop(&mut self) {
                *self.0 = CURRENT.replace(self.1);
            }
        }

        let outer = CURRENT.replace(*self);
        let _restore = Restore(self, outer);
        work()
    }

    /// The trail of the attempt after this one.
    pub(crate) fn next(mut self) -> Self {
        self.earlier.rotate_right(1);
        self.earlier[0] = std::mem::take(&mut self.picked);
        self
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
    pub(super) fn pick(self, endpoint: u32) {
        CURRENT.set(Self { picked: endpoint, ..self });
    }
}
