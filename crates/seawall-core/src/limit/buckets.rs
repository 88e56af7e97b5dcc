//! One limiter's state, and the calls that wait for it.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    QuotaUsage, Token,
    builder::Settings,
    conversion::Conversion,
    meters::{Demand, Meters},
    quota::{Quota, Shape},
};
use crate::{
    Rejection,
    counter::Counter,
    gate::{Admission, Gate, Line, Queue, Refusal},
    key::{Claim, Facts, KeyId, KeyTable},
    retune::{Live, Retune},
    telemetry::{self, SHADOWED},
    time::after,
    timeout::Deadline,
};

/// A waiter woken this late is still charged as of its turn. tokio's timer ticks each
/// millisecond, and without this a leaky bucket would lose up to a tick for every call.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The state of a [`RateLimit`](super::RateLimit).
#[derive(Debug)]
pub struct Buckets {
    pub(super) settings: Settings,
    pub(super) rules: Live<Rules>,
    pub(super) meters: Meters,
    lines: KeyTable<Arc<Line>>,
    pub(super) conversion: Conversion,
    /// Wakes the calls that sleep until a turn worked out at an older rate.
    retuned: Notify,
    pub(super) refused: Counter,
    shadowed: telemetry::Counter,
}

/// The settings that can change while calls go on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) quota: Quota,
    pub(super) queue: Option<Queue>,
    pub(super) is_shadow: bool,
}

impl Buckets {
    pub(super) fn new(settings: Settings, rules: Rules) -> Self {
        Self {
            meters: Meters::new(rules.quota, settings.has_plans, settings.max_keys),
            lines: KeyTable::new(Arc::default(), settings.max_keys),
            conversion: Conversion::default(),
            retuned: Notify::new(),
            rules: Live::new(rules),
            refused: Counter::default(),
            shadowed: telemetry::Counter::new(SHADOWED, &settings.name, &[]),
            settings,
        }
    }

    pub(super) fn queued(&self, key: Option<KeyId>) -> usize {
        let mut queued = 0;
        self.lines.visit(key, |line| queued += line.len());
        queued
    }

    /// Takes tokens if they are there and nobody waits for them.
    pub(super) fn try_take(&self, key: Option<KeyId>, cost: NonZeroU32) -> Result<(), Refusal> {
        let (rules, now) = (self.rules.get(), Instant::now());
        let demand = Demand { key, quota: rules.quota, cost };
        let taken = match demand.quota.can_afford(cost) {
            true => {
                self.first_try(&demand, rules.queue.map(|_| self.line(key, now)).as_deref(), now)
            }
            false => Err(demand.quota.period),
        };
        taken.or_else(|wait| self.refuse(&demand, wait).map(drop))
    }

    #[inline]
    pub(super) fn enter_local(
        self: &Arc<Self>,
        demand: &Demand,
        rules: &Rules,
    ) -> Admission<Token> {
        let now = Instant::now();
        let line = rules.queue.map(|_| self.line(demand.key, now));
        match self.first_try(demand, line.as_deref(), now) {
            Ok(()) => Admission::Now(self.token(demand, now)),
            Err(wait) => self.wait_in(line, *demand, rules, wait, now),
        }
    }

    #[inline]
    fn first_try(
        &self,
        demand: &Demand,
        line: Option<&Line>,
        now: Instant,
    ) -> Result<(), Duration> {
        match line {
            Some(line) if line.len() > 0 => Err(self.meters.wait(demand, line.cost(), now)),
            _ => self.meters.charge(demand, now, now),
        }
    }

    fn wait_in(
        self: &Arc<Self>,
        line: Option<Arc<Line>>,
        demand: Demand,
        rules: &Rules,
        wait: Duration,
        now: Instant,
    ) -> Admission<Token> {
        // In shadow nothing waits, but a call that would have takes its turn all the same.
        if rules.is_shadow
            && wait <= rules.longest_wait(&demand)
            && self.meters.charge(&demand, after(now, wait), now).is_ok()
        {
            return Admission::Now(Token(None));
        }
        let place = line.zip(rules.queue).filter(|_| !rules.is_shadow).and_then(|(line, queue)| {
            let until = Deadline::cap(after(now, queue.max_wait));
            let in_time = after(now, wait) <= until;
            Some((in_time.then(|| line.join(queue.length, demand.cost.get()))??, until))
        });
        let Some((place, until)) = place else { return self.refuse(&demand, wait).into() };

        let (this, usual) = (self.clone(), rules.quota);
        Admission::Later(Box::pin(async move {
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
            let (now, retuned) = (Instant::now(), self.retuned.notified());
            due = due.max(now.checked_sub(slack).unwrap_or(now));
            if !has_plan {
                demand.quota = self.rules.get().quota;
            }
            match self.meters.charge(&demand, due, now) {
                Ok(()) => return,
                Err(wait) => due = after(due, wait),
            }
            if due > now && timeout_at(due, retuned).await.is_ok() {
                due = Instant::now();
            }
        }
    }

    #[inline]
    pub(super) fn line(&self, key: Option<KeyId>, now: Instant) -> Arc<Line> {
        self.lines.with(key, || now, Claim::while_used, Arc::default, Arc::clone)
    }

    #[inline]
    fn token(&self, demand: &Demand, now: Instant) -> Token {
        Token(self.usage(&demand.quota, || self.meters.standing(demand.key, demand.quota, now)))
    }

    /// In shadow, only counts the refusal.
    pub(super) fn refuse(&self, demand: &Demand, retry_after: Duration) -> Result<Token, Refusal> {
        let (layer, is_shadow) = (&*self.settings.name, self.rules.get().is_shadow);
        self.refused.increment();
        tracing::debug!(layer, ?retry_after, is_shadow, "rate limited");
        if is_shadow {
            self.shadowed.increment();
            return Ok(Token(None));
        }
        let usage = self.usage(&demand.quota, || (0, retry_after));
        Err(Refusal { why: Rejection::RateLimited { retry_after }, usage })
    }

    #[inline]
    pub(super) fn usage(
        &self,
        quota: &Quota,
        standing: impl FnOnce() -> (u32, Duration),
    ) -> Option<Box<QuotaUsage>> {
        (self.settings.report_quota && !self.rules.get().is_shadow).then(standing).map(
            |(remaining, reset)| {
                let (name, count, period) = (self.settings.name.clone(), quota.count, quota.period);
                Box::new(QuotaUsage { name, count, period, remaining, reset })
            },
        )
    }
}

impl Rules {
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

impl Retune for Buckets {
    fn retune(&self, model: &Self) {
        let (_changing, rules) = (self.conversion.changing.write(), model.rules.get());
        let old = self.rules.replace(rules);
        if old.quota != rules.quota {
            let in_debt = self.meters.convert(&old.quota, &rules.quota);
            self.retuned.notify_waiters();
            if let Some(store) = &self.settings.store {
                self.conversion.start(store, &self.settings.name, in_debt, rules.free_charge());
            }
        }
    }
}

impl Gate for Buckets {
    type Pass = Token;

    #[inline]
    fn enter_at_once(&self, facts: &Facts, admitted: &telemetry::Counter) -> Option<Token> {
        let cost = NonZeroU32::new(facts.cost)?;
        (self.settings.store.is_none() && !self.settings.report_quota).then_some(())?;
        let is_taken = self.rules.read(|Rules { quota, queue, .. }| {
            queue.is_none() && quota.can_afford(cost) && self.meters.take(facts.key, quota, cost)
        });
        is_taken.then(|| admitted.increment()).map(|()| Token(None))
    }

    fn enter(this: &Arc<Self>, facts: &Facts) -> Admission<Token> {
        let Some(cost) = NonZeroU32::new(facts.cost) else { return Admission::Now(Token(None)) };
        let rules = this.rules.get();
        let quota = facts.plan.map_or(rules.quota, |plan| Quota::new(plan, rules.quota.shape));
        let demand = Demand { key: facts.key, quota, cost };
        match &this.settings.store {
            _ if !quota.can_afford(cost) => this.refuse(&demand, quota.period).into(),
            Some(store) => this.enter_shared(store, demand, rules),
            None => this.enter_local(&demand, &rules),
        }
    }
}
