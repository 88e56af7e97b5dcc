//! One limiter's state, and the calls that wait for it.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use seawall_core::{
    Deadline, QuotaUsage, Rejection,
    admission::{Decision, Refusal},
    telemetry,
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    LimitPermit, Plan, WithoutStore,
    conversion::Conversion,
    meters::{Demand, Meters},
    quota::{Quota, Shape},
    settings::Settings,
};
use crate::{
    key::{Claim, KeyId, KeyTable},
    util::{
        counter::Counter,
        metrics::SHADOWED,
        queue::{QueueLimits, WaitQueue},
        time::after,
    },
};

/// A waiter woken this late is still charged as of its turn. tokio's timer ticks each
/// millisecond, and without this a leaky bucket would lose up to a tick for every call.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The state of a [`RateLimit`](super::RateLimit).
#[derive(Debug)]
pub(crate) struct Buckets {
    /// As they were built. Those that can change are read from `latest`.
    pub(super) settings: Settings,
    pub(super) latest: ArcSwap<(Settings, RateLimits)>,
    pub(super) meters: Meters,
    lines: KeyTable<Arc<WaitQueue>>,
    pub(super) conversion: Conversion,
    /// Wakes the calls that sleep until a turn worked out at an older rate.
    rate_changed: Notify,
    pub(super) refused: Counter,
    shadowed: telemetry::Counter,
}

/// The settings that can change while calls go on.
#[derive(Clone, Copy, Debug)]
pub(super) struct RateLimits {
    pub(super) quota: Quota,
    pub(super) queue: Option<QueueLimits>,
    pub(super) is_shadow: bool,
    pub(super) reports_quota: bool,
    pub(super) without_store: WithoutStore,
}

impl Buckets {
    pub(super) fn new(settings: Settings) -> Self {
        let limits = settings.limits();
        Self {
            meters: Meters::new(limits.quota, settings.has_plans, settings.max_keys),
            lines: KeyTable::new(Arc::default(), settings.max_keys),
            conversion: Conversion::default(),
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

    /// A call that costs nothing always passes.
    #[inline]
    pub(super) fn admit(
        self: &Arc<Self>,
        key: Option<KeyId>,
        cost: u32,
        plan: Option<Plan>,
    ) -> Decision<LimitPermit> {
        let Some(cost) = NonZeroU32::new(cost) else { return Decision::Admit(LimitPermit(None)) };
        let limits = self.limits();
        let demand = Demand { key, quota: limits.quota_under(plan), cost };
        match &self.settings.store {
            _ if !demand.quota.can_afford(cost) => self.refuse(&demand, demand.quota.period).into(),
            Some(store) => self.admit_by_store(store, demand, limits),
            None => self.admit_locally(&demand, &limits),
        }
    }

    /// Spent tokens stay spent under a new rate.
    pub(super) fn update(&self, settings: Settings) {
        let (_changing, limits) = (self.conversion.changing.write(), settings.limits());
        let old = self.latest.swap(Arc::new((settings, limits))).1;
        if old.quota != limits.quota {
            let in_debt = self.meters.convert(&old.quota, &limits.quota);
            self.rate_changed.notify_waiters();
            if let Some(store) = &self.settings.store {
                let charge = limits.free_charge(limits.quota);
                self.conversion.start(store, &self.settings.name, in_debt, move |_| Some(charge));
            }
        }
    }

    pub(super) fn queued(&self, key: Option<KeyId>) -> usize {
        let mut queued = 0;
        self.lines.visit(key, |line| queued += line.len());
        queued
    }

    /// Takes tokens if they are there and nobody waits for them.
    pub(super) fn try_take(&self, demand: &Demand) -> Result<(), Refusal> {
        let now = Instant::now();
        let line = self.limits().queue.map(|_| self.line(demand.key, now));
        let taken = match demand.quota.can_afford(demand.cost) {
            true => self.first_try(demand, line.as_deref(), now),
            false => Err(demand.quota.period),
        };
        taken.or_else(|wait| self.refuse(demand, wait).map(drop))
    }

    #[inline]
    pub(super) fn admit_locally(
        self: &Arc<Self>,
        demand: &Demand,
        limits: &RateLimits,
    ) -> Decision<LimitPermit> {
        let now = Instant::now();
        let line = limits.queue.map(|_| self.line(demand.key, now));
        match self.first_try(demand, line.as_deref(), now) {
            Ok(()) if limits.reports_quota => Decision::Admit(self.token(demand, now)),
            Ok(()) => Decision::Admit(LimitPermit(None)),
            Err(wait) => self.wait_in(line, *demand, limits, wait, now),
        }
    }

    #[inline]
    fn first_try(
        &self,
        demand: &Demand,
        line: Option<&WaitQueue>,
        now: Instant,
    ) -> Result<(), Duration> {
        match line {
            Some(line) if line.len() > 0 => Err(self.meters.wait(demand, line.cost(), now)),
            _ => self.meters.charge(demand, now, now),
        }
    }

    fn wait_in(
        self: &Arc<Self>,
        line: Option<Arc<WaitQueue>>,
        demand: Demand,
        limits: &RateLimits,
        wait: Duration,
        now: Instant,
    ) -> Decision<LimitPermit> {
        // In shadow nothing waits, but a call that would have takes its turn all the same.
        if limits.is_shadow
            && wait <= limits.longest_wait(&demand)
            && self.meters.charge(&demand, after(now, wait), now).is_ok()
        {
            return Decision::Admit(LimitPermit(None));
        }
        let place =
            line.zip(limits.queue).filter(|_| !limits.is_shadow).and_then(|(line, queue)| {
                let until = Deadline::cap(after(now, queue.max_wait));
                let in_time = after(now, wait) <= until;
                Some((in_time.then(|| line.join(queue.length, demand.cost.get()))??, until))
            });
        let Some((place, until)) = place else { return self.refuse(&demand, wait).into() };

        let (this, usual) = (self.clone(), limits.quota);
        Decision::Wait(Box::pin(async move {
            match place.wait(until, this.take_when_due(demand, usual, now)).await {
                Some(()) => Ok(this.token(&demand, Instant::now())),
                None => this.refuse(&demand, wait),
            }
        }))
    }

    async fn take_when_due(&self, mut demand: Demand, usual: Quota, mut due: Instant) {
        // A window's promise is about the moments at which calls really pass.
        let slack = if usual.shape == Shape::SlidingWindow { Duration::ZERO } else { TIMER_SLACK };
        let has_plan = demand.quota != usual;
        loop {
            let (now, rate_changed) = (Instant::now(), self.rate_changed.notified());
            due = due.max(now.checked_sub(slack).unwrap_or(now));
            if !has_plan {
                demand.quota = self.limits().quota;
            }
            match self.meters.charge(&demand, due, now) {
                Ok(()) => return,
                Err(wait) => due = after(due, wait),
            }
            if due > now && timeout_at(due, rate_changed).await.is_ok() {
                due = Instant::now();
            }
        }
    }

    #[inline]
    pub(super) fn line(&self, key: Option<KeyId>, now: Instant) -> Arc<WaitQueue> {
        self.lines.with(key, || now, Claim::while_used, Arc::default, Arc::clone)
    }

    #[inline]
    fn token(&self, demand: &Demand, now: Instant) -> LimitPermit {
        LimitPermit(
            self.usage(&demand.quota, || self.meters.allowance(demand.key, demand.quota, now)),
        )
    }

    /// In shadow, only counts the refusal.
    pub(super) fn refuse(
        &self,
        demand: &Demand,
        retry_after: Duration,
    ) -> Result<LimitPermit, Refusal> {
        let (layer, is_shadow) = (&*self.settings.name, self.limits().is_shadow);
        self.refused.increment();
        tracing::debug!(layer, ?retry_after, is_shadow, "rate limited");
        if is_shadow {
            self.shadowed.increment();
            return Ok(LimitPermit(None));
        }
        let usage = self.usage(&demand.quota, || (0, retry_after));
        Err(Refusal { why: Rejection::RateLimited { retry_after }, usage })
    }

    #[inline]
    pub(super) fn usage(
        &self,
        quota: &Quota,
        allowance: impl FnOnce() -> (u32, Duration),
    ) -> Option<Box<QuotaUsage>> {
        self.limits().reports_quota.then(allowance).map(|(remaining, reset)| {
            let (name, count, period) = (self.settings.name.clone(), quota.count, quota.period);
            Box::new(QuotaUsage { name, count, period, remaining, reset })
        })
    }
}

impl RateLimits {
    pub(super) fn quota_under(&self, plan: Option<Plan>) -> Quota {
        plan.map_or(self.quota, |plan| Quota::new(plan, self.quota.shape))
    }

    /// The longest wait that the queue allows, where turns are given out on arrival.
    pub(super) fn longest_wait(&self, demand: &Demand) -> Duration {
        self.queue.map_or(Duration::ZERO, |queue| {
            let full_queue = (queue.length as u64).saturating_mul(demand.cost.get().into());
            let by_length = demand.quota.time_for(full_queue);
            match demand.quota.shape {
                Shape::SlidingWindow => queue.max_wait.min(by_length.max(demand.quota.period)),
                _ => queue.max_wait.min(by_length),
            }
        })
    }
}
