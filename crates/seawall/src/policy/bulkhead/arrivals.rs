//! Whether calls come faster than they used to, which tells more load from less capacity.

use tokio::time::Instant;

/// The load has risen if arrivals pass the usual number by so many standard deviations, and by this share.
const SIGNIFICANT: f64 = 3.0;
const SHARE: f64 = 1.0 / 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Arrivals {
    /// Calls a second before these. It is zero for a service that has only just started.
    pub(super) usual_rate: f64,
    since: Instant,
    pub(super) count: f64,
}

impl Arrivals {
    pub(super) fn new(usual_rate: f64, since: Instant) -> Self {
        Self { usual_rate, since, count: 0.0 }
    }

    #[inline]
    pub(super) fn add(&mut self) {
        self.count += 1.0;
    }

    pub(super) fn have_risen(&self, now: Instant) -> bool {
        let usual = (now - self.since).as_secs_f64() * self.usual_rate;
        self.count - usual > (SIGNIFICANT * usual.sqrt()).max(SHARE * usual)
    }
}
