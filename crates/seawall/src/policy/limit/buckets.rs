//! The state of one limit.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use seawall_core::{QuotaUsage, telemetry};
use tokio::{sync::Notify, time::Instant};

use super::{
    Plan, WithoutStore,
    conversion::Conversion,
    meters::Meters,
    quota::{Quota, Shape},
    settings::Settings,
    shared_key::SharedKeys,
};
use crate::{
    key::{Claim, KeyId, KeyTable},
    util::{
        counter::Counter,
        metrics::SHADOWED,
        queue::{QueueLimits, WaitQueue},
        sync::Mutex,
    },
};

/// The state of one of a [`RateLimit`](super::RateLimit)'s limits.
#[derive(Debug)]
pub(super) struct Buckets {
    /// As they were built. Those that can change are read from `latest`.
    pub(super) settings: Settings,
    pub(super) latest: ArcSwap<(Settings, RateLimits)>,
    pub(super) meters: Meters,
    lines: KeyTable<Arc<WaitQueue>>,
    pub(super) shared_keys: SharedKeys,
    pub(super) conversion: Conversion,
    /// Held while a call is charged to this limit and to those after it, so that no other call
    /// is refused for tokens that are about to be put back.
    pub(super) together: Mutex<()>,
    /// Wakes the calls that sleep until a turn worked out at an older rate.
    pub(super) rate_changed: Notify,
    pub(super) refused: Counter,
    shadowed: telemetry::Counter,
}

/// The settings that can change while calls go on.
#[derive(Clone, Copy, Debug)]
pub(super) struct RateLimits {
    pub(super) quota: Quota,
    /// `None` if each rate takes the shape that is usual for it.
    pub(super) shape: Option<Shape>,
    pub(super) queue: Option<QueueLimits>,
    pub(super) is_shadow: bool,
    pub(super) reports_quota: bool,
    /// Whether a call's charge may change when it ends.
    pub(super) settles: bool,
    /// Whether a call's end can change a bucket by far more than the call's own cost. The store is
    /// then asked about every call.
    pub(super) is_volatile: bool,
    /// Whether a call that finds its tokens needs nothing but to take them.
    pub(super) is_simple: bool,
    pub(super) without_store: WithoutStore,
}

impl Buckets {
    pub(super) fn new(settings: Settings) -> Self {
        let (limits, can_differ) = (settings.limits(), settings.has_plans || settings.is_reloaded);
        Self {
            meters: Meters::new(limits.quota, can_differ, settings.max_keys),
            lines: KeyTable::new(Arc::default(), settings.max_keys),
            shared_keys: SharedKeys::new(settings.store.as_ref().map_or(0, |_| settings.max_keys)),
            conversion: Conversion::default(),
            together: Mutex::default(),
            rate_changed: Notify::new(),
            latest: ArcSwap::from_pointee((settings.clone(), limits)),
            refused: Counter::default(),
            shadowed: telemetry::Counter::new(SHADOWED, &settings.name, &[]),
            settings,
        }
    }

    #[inline]
    pub(super) fn limits(&self) -> RateLimits {
        self.latest.load().1
    }

    pub(super) fn can_update(&self, new: &Settings) -> bool {
        let new = self.with_store(new.clone());
        self.settings.has_shape_of(&new) && self.meters.can_hold(new.limits().quota.shape)
    }

    /// Settings that were read from a table have no store.
    fn with_store(&self, settings: Settings) -> Settings {
        Settings { store: self.settings.store.clone(), ..settings }
    }

    /// Spent tokens stay spent under a new rate.
    pub(super) fn update(self: &Arc<Self>, settings: Settings) {
        let settings = self.with_store(settings);
        self.meters.resize(settings.max_keys);
        self.lines.resize(settings.max_keys);
        self.shared_keys.resize(settings.max_keys);
        let (_changing, limits) = (self.conversion.changing.write(), settings.limits());
        let old = self.latest.swap(Arc::new((settings, limits))).1;
        if old.quota != limits.quota {
            let in_debt = self.meters.convert(&old.quota, &limits.quota);
            self.rate_changed.notify_waiters();
            self.announce(in_debt, limits);
        }
    }

    pub(super) fn queued(&self, key: Option<KeyId>) -> usize {
        let mut queued = 0;
        self.lines.visit(key, |line| queued += line.len());
        queued
    }

    #[inline]
    pub(super) fn line(&self, key: Option<KeyId>, now: Instant) -> Arc<WaitQueue> {
        self.lines.with(key, || now, Claim::while_used, Arc::default, Arc::clone)
    }

    /// The summed cost of the calls that wait for a key's tokens.
    #[inline]
    pub(super) fn cost_ahead(&self, key: Option<KeyId>, now: Instant) -> u64 {
        self.lines.with(key, || now, Claim::while_used, Arc::default, |line| line.cost())
    }

    pub(super) fn count_refusal(&self, retry_after: Duration, is_shadow: bool) {
        self.refused.increment();
        tracing::debug!(limit = &*self.settings.name, ?retry_after, is_shadow, "rate limited");
        if is_shadow {
            self.shadowed.increment();
        }
    }

    pub(super) fn usage(&self, quota: &Quota, (remaining, reset): (u32, Duration)) -> QuotaUsage {
        let (name, count, period) = (self.settings.name.clone(), quota.count, quota.period);
        QuotaUsage { name, count, period, remaining, reset }
    }
}

impl RateLimits {
    #[inline]
    pub(super) fn quota_under(&self, plan: Option<Plan>) -> Quota {
        plan.map_or(self.quota, |plan| {
            Quota::new(plan, self.shape.unwrap_or(Shape::usual_for(plan)))
        })
    }
}

/// The longest wait that a queue allows, where turns are given out on arrival.
pub(super) fn longest_wait(
    queue: Option<QueueLimits>,
    quota: &Quota,
    cost: NonZeroU32,
) -> Duration {
    queue.map_or(Duration::ZERO, |queue| {
        let by_length = quota.time_for((queue.length as u64).saturating_mul(cost.get().into()));
        let least = if quota.shape.is_window() { quota.period } else { Duration::ZERO };
        queue.max_wait.min(by_length.max(least))
    })
}
