//! One cached value and its ages.

use std::time::Duration;

use tokio::time::Instant;

use super::{generations::Generations, reloads::Reloads, settings::Settings};
use crate::{
    policy::share::{Kind, Served, Source},
    util::time::{FOREVER, after, jittered},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Lifetime {
    /// How old the value was when it was loaded.
    pub(super) age: Duration,
    /// The age up to which it is fresh.
    pub(super) ttl: Duration,
    /// How much older it may be while it is refreshed.
    pub(super) revalidate: Duration,
    /// How much older it may be to answer for a failure.
    pub(super) on_error: Duration,
}

impl Lifetime {
    /// How long after its load the value is of any use.
    pub(super) fn left(&self) -> Duration {
        self.left_with(self.revalidate.max(self.on_error))
    }

    pub(super) fn is_single_use(&self) -> bool {
        self.ttl.is_zero() && self.revalidate.is_zero()
    }

    fn left_with(&self, window: Duration) -> Duration {
        self.ttl.saturating_add(window).saturating_sub(self.age).min(FOREVER)
    }
}

/// What an entry is good for at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freshness {
    Fresh,
    /// Fresh, and due to be refreshed ahead of its expiry.
    Ageing,
    /// To be served while it is refreshed.
    Revalidating,
    /// To be served only if a load fails.
    OnError,
    /// Not to be served. It may still show other requests the way to their variant.
    Expired,
}

#[derive(Debug)]
pub(super) struct Entry<V> {
    pub(super) value: V,
    pub(super) kind: Kind,
    pub(super) generations: Generations,
    lifetime: Lifetime,
    /// When it came to this instance, and how long before that it was loaded.
    arrived: Instant,
    held_elsewhere: Duration,
    young_until: Instant,
    outage_ttl: Duration,
    pub(super) reloads: Reloads,
}

impl<V> Entry<V> {
    pub(super) fn new(
        value: V,
        kind: Kind,
        generations: Generations,
        (lifetime, held_elsewhere): (Lifetime, Duration),
        settings: &Settings,
    ) -> Self {
        let arrived = Instant::now();
        let ahead = settings.refresh_ahead.filter(|_| kind == Kind::Found);
        let fresh_for = lifetime.left_with(Duration::ZERO);
        let young_for = ahead.map_or(fresh_for, |share| fresh_for.mul_f64(share).min(fresh_for));
        Self {
            value,
            kind,
            generations,
            lifetime,
            arrived,
            held_elsewhere,
            young_until: after(arrived, young_for.saturating_sub(held_elsewhere)),
            outage_ttl: jittered(settings.outage_ttl, 0.5),
            reloads: Reloads::default(),
        }
    }

    #[inline]
    pub(super) fn freshness(&self, now: Instant) -> Freshness {
        let in_doubt = self.is_in_doubt(now);
        if now < self.young_until && !in_doubt {
            return Freshness::Fresh;
        }
        let within = |window| self.since_load(now) < self.lifetime.left_with(window);
        if !in_doubt && within(Duration::ZERO) {
            Freshness::Ageing
        } else if !in_doubt && within(self.lifetime.revalidate) {
            Freshness::Revalidating
        } else if !self.lifetime.on_error.is_zero() && within(self.lifetime.on_error) {
            Freshness::OnError
        } else {
            Freshness::Expired
        }
    }

    /// Whether a write may have changed it, or it has been trusted for as long as it may be
    /// without word of invalidations.
    #[inline]
    pub(super) fn is_in_doubt(&self, now: Instant) -> bool {
        // A write can have outdated the value at any time since its load began.
        let is_overdue = |since: Instant| {
            let since_read = self.held_elsewhere.saturating_add(now - self.generations.taken);
            since_read.min(now - since) >= self.outage_ttl
        };
        self.generations.are_expired() || self.generations.deaf_since(now).is_some_and(is_overdue)
    }

    /// Whether it could never be served without a load, not even as a hot key.
    pub(super) fn is_only_a_basis(&self) -> bool {
        self.lifetime.left().is_zero()
    }

    /// Whether only the caller that loaded it may have it, while the origin answers.
    pub(super) fn is_single_use(&self) -> bool {
        self.lifetime.is_single_use()
    }

    /// The time since any instance loaded it.
    #[inline]
    pub(super) fn since_load(&self, now: Instant) -> Duration {
        self.held_elsewhere.saturating_add(now.saturating_duration_since(self.arrived))
    }

    #[inline]
    pub(super) fn served(&self, source: Source, now: Instant) -> Served {
        Served { source, age: self.lifetime.age.saturating_add(self.since_load(now)) }
    }
}

#[cfg(test)]
mod tests;
