//! All the buckets of one limiter, and the calls that wait for them.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::{QuotaUsage, Token, builder::Settings, engine::Quota};
use crate::{
    Rejection,
    counter::Counter,
    gate::{Admission, Gate, Line, Queue, Refusal},
    key::{Claim, Facts, KeyId, KeyTable},
    time::{Epoch, after},
    timeout::Deadline,
};

/// A waiter woken this late is still charged as of its turn. tokio's timer ticks each
/// millisecond, and without this a leaky bucket would lose up to a tick for every call.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The state of a [`RateLimit`](super::RateLimit).
#[derive(Debug)]
pub struct Buckets {
    pub(super) settings: Settings,
    pub(super) quota: Quota,
    epoch: Epoch,
    /// When each bucket will be full.
    full_at: KeyTable<AtomicU64>,
    pub(super) waiting: Option<(Queue, KeyTable<Arc<Line>>)>,
    pub(super) refused: Counter,
}

impl Buckets {
    pub(super) fn new(settings: Settings, quota: Quota, queue: Option<Queue>) -> Self {
        Self {
            quota,
            epoch: Epoch::now(),
            full_at: KeyTable::new(AtomicU64::new(0), settings.max_keys),
            waiting: queue.map(|queue| (queue, KeyTable::new(Arc::default(), settings.max_keys))),
            refused: Counter::default(),
            settings,
        }
    }

    /// Takes tokens if they are there and nobody waits for them.
    #[inline]
    pub(super) fn try_take(&self, key: Option<KeyId>, cost: u32) -> Result<Token, Refusal> {
        match self.first_try(key, cost, Instant::now()) {
            Attempt::Decided(decision) => decision,
            Attempt::Wait { wait, .. } => Err(self.refuse(wait)),
        }
    }

    pub(super) fn debt(&self, key: Option<KeyId>, now: Instant) -> u64 {
        let mut full_at = 0;
        match key {
            Some(_) => self.full_at.visit(key, |bucket| full_at = bucket.load(Relaxed)),
            None => full_at = self.full_at.shared().load(Relaxed),
        }
        full_at.saturating_sub(self.epoch.nanos_at(now))
    }

    pub(super) fn queued(&self, key: Option<KeyId>) -> usize {
        let mut queued = 0;
        if let Some((_, lines)) = &self.waiting {
            lines.visit(key, |line| queued += line.len());
        }
        queued
    }

    pub(super) fn keys(&self) -> usize {
        let now = self.epoch.nanos_at(Instant::now());
        self.full_at.len(|bucket| self.claim(bucket, now))
    }

    #[inline]
    fn first_try(&self, key: Option<KeyId>, cost: u32, now: Instant) -> Attempt {
        let Some(cost) = NonZeroU32::new(cost) else {
            return Attempt::Decided(Ok(self.token(self.debt(key, now))));
        };
        if !self.quota.can_afford(cost) {
            return Attempt::Decided(Err(self.refuse(self.settings.period)));
        }
        let line = self.line(key, now);
        let wait = match &line {
            Some(line) if line.len() > 0 => self.quota.wait(self.debt(key, now), line.cost(), cost),
            _ => match self.charge(key, cost, now) {
                Ok(debt) => return Attempt::Decided(Ok(self.token(debt))),
                Err(wait) => wait,
            },
        };
        Attempt::Wait { line, cost, wait }
    }

    #[inline]
    fn charge(&self, key: Option<KeyId>, cost: NonZeroU32, at: Instant) -> Result<u64, Duration> {
        self.with_bucket(key, at, |bucket, now| {
            let mut full_at = bucket.load(Relaxed);
            loop {
                let debt = self.quota.charge(full_at.saturating_sub(now), cost)?;
                match bucket.compare_exchange_weak(full_at, now + debt, Relaxed, Relaxed) {
                    Ok(_) => return Ok(debt),
                    Err(changed) => full_at = changed,
                }
            }
        })
    }

    /// Notes that the bucket had at least this debt at that time.
    pub(super) fn learn(&self, key: Option<KeyId>, debt: u64, at: Instant) {
        self.with_bucket(key, at, |bucket, now| bucket.fetch_max(now + debt, Relaxed));
    }

    #[inline]
    fn with_bucket<T>(
        &self,
        key: Option<KeyId>,
        at: Instant,
        action: impl FnOnce(&AtomicU64, u64) -> T,
    ) -> T {
        let now = self.epoch.nanos_at(at);
        let (claim, action) =
            (|bucket: &_| self.claim(bucket, now), |bucket: &_| action(bucket, now));
        match key {
            Some(key) => self.full_at.with(key, at, claim, AtomicU64::default, action),
            None => action(self.full_at.shared()),
        }
    }

    async fn take_when_due(&self, key: Option<KeyId>, cost: NonZeroU32, mut due: Instant) -> u64 {
        loop {
            let now = Instant::now();
            due = due.max(now.checked_sub(TIMER_SLACK).unwrap_or(now));
            match self.charge(key, cost, due) {
                Ok(debt) => return debt,
                Err(wait) => due = after(due, wait),
            }
            if due > now {
                sleep_until(due).await;
            }
        }
    }

    #[inline]
    pub(super) fn line(&self, key: Option<KeyId>, now: Instant) -> Option<Arc<Line>> {
        let (_, lines) = self.waiting.as_ref()?;
        Some(lines.get_while_used(key, || now, Arc::default))
    }

    /// An empty bucket is never forgotten, for that would let a throttled caller through.
    fn claim(&self, bucket: &AtomicU64, now: u64) -> Claim {
        match bucket.load(Relaxed).saturating_sub(now) {
            0 => Claim::Lapsed,
            debt if self.quota.remaining(debt) == 0 => Claim::Firm,
            debt => Claim::Weak { rank: debt },
        }
    }

    #[inline]
    pub(super) fn token(&self, debt: u64) -> Token {
        Token(self.usage(|| (self.quota.remaining(debt), Duration::from_nanos(debt))))
    }

    pub(super) fn refuse(&self, retry_after: Duration) -> Refusal {
        self.refused.increment();
        tracing::debug!(layer = &*self.settings.name, ?retry_after, "rate limited");
        let usage = self.usage(|| (0, retry_after));
        Refusal { why: Rejection::RateLimited { retry_after }, usage }
    }

    #[inline]
    fn usage(&self, measure: impl FnOnce() -> (u32, Duration)) -> Option<Box<QuotaUsage>> {
        let Settings { name, count, period, report_quota, .. } = &self.settings;
        report_quota.then(measure).map(|(remaining, reset)| {
            let (name, count, period) = (name.clone(), *count, *period);
            Box::new(QuotaUsage { name, count, period, remaining, reset })
        })
    }
}

enum Attempt {
    Decided(Result<Token, Refusal>),
    Wait { line: Option<Arc<Line>>, cost: NonZeroU32, wait: Duration },
}

impl Gate for Buckets {
    type Pass = Token;

    #[inline]
    fn enter(this: &Arc<Self>, facts: &Facts) -> Admission<Token> {
        match (&this.settings.store, NonZeroU32::new(facts.cost)) {
            (Some(store), Some(cost)) if this.quota.can_afford(cost) => {
                Self::enter_shared(this, store, facts, cost)
            }
            _ => Self::enter_local(this, facts),
        }
    }
}

impl Buckets {
    #[inline]
    pub(super) fn enter_local(this: &Arc<Self>, facts: &Facts) -> Admission<Token> {
        let (key, now) = (facts.key, Instant::now());
        let (line, cost, wait) = match this.first_try(key, facts.cost, now) {
            Attempt::Decided(Ok(token)) => return Admission::Now(token),
            Attempt::Decided(Err(refusal)) => return Admission::Refused(refusal),
            Attempt::Wait { line, cost, wait } => (line, cost, wait),
        };
        let place = line.zip(this.waiting.as_ref()).and_then(|(line, (queue, _))| {
            let until = Deadline::cap(after(now, queue.max_wait));
            let in_time = after(now, wait) <= until;
            Some((in_time.then(|| line.join(queue.length, cost.get()))??, until))
        });
        let Some((place, until)) = place else { return Admission::Refused(this.refuse(wait)) };

        let this = this.clone();
        Admission::Later(Box::pin(async move {
            match place.wait(until, this.take_when_due(key, cost, now)).await {
                Some(debt) => Ok(this.token(debt)),
                None => Err(this.refuse(wait)),
            }
        }))
    }
}
