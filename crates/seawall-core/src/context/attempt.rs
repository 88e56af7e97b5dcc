//! How a retry or a hedge tells a balancer, through any layers between, which endpoints it has tried.

use super::{CURRENT, read, with};

/// How many endpoints a call remembers.
const REMEMBERED: usize = 7;

/// Endpoints by id, latest first, where zero is none.
type Endpoints = [u32; REMEMBERED];

/// One attempt at a call, and the endpoints that it and the earlier ones went to.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub(super) number: u32,
    /// The highest number so far, which is higher if the attempt was itself retried or hedged.
    highest: u32,
    /// This attempt's own endpoints are not among these, so that a service that makes several calls
    /// in one attempt is not steered away from the endpoint that its key belongs to.
    earlier: Endpoints,
    /// There is more than one if the attempt was itself retried, hedged or sent elsewhere.
    picked: Endpoints,
    has_untried: bool,
    pub(super) can_be_repeated: bool,
}

impl Attempt {
    pub(super) const FIRST: Self = Self {
        number: 1,
        highest: 1,
        earlier: [0; REMEMBERED],
        picked: [0; REMEMBERED],
        has_untried: false,
        can_be_repeated: false,
    };

    /// The attempt that this code runs inside.
    #[inline]
    pub fn current() -> Self {
        read(|current| current.attempt).unwrap_or(Self::FIRST)
    }

    /// A layer's first attempt, which goes on from that of any retry or hedge further out.
    #[inline]
    pub fn begin() -> Self {
        let Self { number, earlier, can_be_repeated, .. } = Self::current();
        Self { number, highest: number, earlier, can_be_repeated, ..Self::FIRST }
    }

    /// The same attempt, at a call that a retry can make again.
    #[must_use]
    pub fn repeatable(self) -> Self {
        Self { can_be_repeated: true, ..self }
    }

    /// The attempt after this one.
    #[must_use]
    pub fn next(mut self) -> Self {
        for endpoint in oldest_first(self.picked) {
            push(&mut self.earlier, endpoint);
        }
        let number = self.highest + 1;
        Self {
            number,
            highest: number,
            earlier: self.earlier,
            can_be_repeated: self.can_be_repeated,
            ..Self::FIRST
        }
    }

    /// Makes this the current attempt while `work` runs.
    #[inline]
    pub fn scope<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let result = with(|current| &mut current.attempt, self, work);
        if self.picked[0] != 0 || self.highest > 1 {
            CURRENT.with_borrow_mut(|current| current.attempt.learn_from(self));
        }
        result
    }

    /// 1 for the first attempt, and one more for each retry or hedge.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether this attempt met a balancer that has an endpoint to offer the next.
    pub fn has_untried(&self) -> bool {
        self.has_untried
    }

    /// How many attempts ago the endpoint was tried. One that never was is the farthest.
    pub fn distance(&self, endpoint: u32) -> usize {
        self.earlier.iter().position(|tried| *tried == endpoint).unwrap_or(REMEMBERED)
    }

    /// Whether an earlier attempt went to this endpoint.
    #[inline]
    pub fn has_tried(&self, endpoint: u32) -> bool {
        self.earlier.contains(&endpoint)
    }

    /// Whether an earlier attempt went to any endpoint.
    #[inline]
    pub fn is_repeat(&self) -> bool {
        self.earlier[0] != 0
    }

    /// For a balancer: notes the current attempt's endpoint, whose id is not zero.
    #[inline]
    pub fn pick(endpoint: u32, has_untried: bool) {
        CURRENT.with_borrow_mut(|current| {
            push(&mut current.attempt.picked, endpoint);
            current.attempt.has_untried = has_untried;
        });
    }

    fn learn_from(&mut self, inner: &Self) {
        self.highest = self.highest.max(inner.highest);
        for endpoint in oldest_first(inner.picked) {
            if !self.picked.contains(&endpoint) {
                push(&mut self.picked, endpoint);
                self.has_untried = inner.has_untried;
            }
        }
    }
}

fn oldest_first(endpoints: Endpoints) -> impl Iterator<Item = u32> {
    endpoints.into_iter().rev().filter(|endpoint| *endpoint != 0)
}

#[inline]
fn push(endpoints: &mut Endpoints, latest: u32) {
    endpoints.copy_within(..REMEMBERED - 1, 1);
    endpoints[0] = latest;
}
