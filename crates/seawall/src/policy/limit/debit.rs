//! What one call asks of one limit, and how far it has got.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use seawall_core::{Deadline, QuotaUsage};
use tokio::time::Instant;

use super::{
    Buckets, WithoutStore,
    buckets::{RateLimits, longest_wait},
    fleet::{Adjustment, allowance},
    lease::LeaseRequest,
    meters::Demand,
    quota::Shape,
    shared_key::SharedKey,
};
use crate::{
    store::{Balance, BucketUpdate, Operation},
    util::{queue::QueueLimits, time::after},
};

const RETRY_WITHOUT_STORE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Debit {
    pub(super) buckets: Arc<Buckets>,
    pub(super) limits: RateLimits,
    pub(super) demand: Demand,
    /// The limit's own, unless a handle has said how long to wait.
    pub(super) queue: Option<QueueLimits>,
    /// Present while it is the store that decides.
    pub(super) shared: Option<Arc<SharedKey>>,
    /// Whether the store gives the call its turn, as opposed to a queue on this instance.
    pub(super) books_turn: bool,
    /// Whether it may be refused on what the store said a moment ago.
    pub(super) trusts_mirror: bool,
    /// Whether its quota stands in for a plan that is not known.
    is_guess: bool,
    pub(super) state: State,
    balance: Option<Balance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Due,
    Taken(Source, Instant),
    /// The call passes without tokens: in shadow, or for want of the store.
    Waived,
    /// It could pass after this long.
    Refused(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Local,
    Store,
    /// The lease that ends then.
    Lease(Instant),
}

/// An update that is on its way to the store.
#[derive(Debug)]
pub(super) struct Sent {
    at: Instant,
    max_wait: Duration,
    pub(super) lease: Option<LeaseRequest>,
}

impl Sent {
    pub(super) fn is_refused_by(&self, balance: &Balance) -> bool {
        balance.wait > self.max_wait
    }
}

impl Debit {
    pub(super) fn new(buckets: Arc<Buckets>, limits: RateLimits, demand: Demand) -> Self {
        Self {
            shared: buckets.settings.store.as_ref().map(|_| {
                let now = Instant::now();
                let shared = buckets.shared_keys.get(demand.key, now);
                shared.state.lock().count_call(demand.cost, now);
                shared
            }),
            buckets,
            limits,
            demand,
            queue: limits.queue,
            books_turn: false,
            trusts_mirror: !limits.is_volatile,
            is_guess: false,
            state: State::Due,
            balance: None,
        }
    }

    /// Has it decided and settled on this instance alone.
    pub(super) fn on_guess(self) -> Self {
        Self { shared: None, is_guess: true, ..self }
    }

    pub(super) fn refusal(&self) -> Option<Duration> {
        if let State::Refused(wait) = self.state { Some(wait) } else { None }
    }

    /// The key's state, if the store has yet to decide.
    pub(super) fn due_at_store(&self) -> Option<&Arc<SharedKey>> {
        self.shared.as_ref().filter(|_| self.state == State::Due)
    }

    /// The queue in which a refused call may wait on this instance.
    pub(super) fn local_queue(&self) -> Option<QueueLimits> {
        let is_possible = self.demand.quota.can_afford(self.demand.cost);
        self.queue.filter(|_| is_possible && !(self.books_turn && self.shared.is_some()))
    }

    /// Decides as of `at`, unless only the store can. A call that has just come goes behind those that wait.
    pub(super) fn decide_here(&mut self, is_new: bool, at: Instant, now: Instant) {
        let (Demand { key, quota, cost }, meters) = (self.demand, &self.buckets.meters);
        let queue = self.local_queue().filter(|_| is_new);
        let ahead = queue.map_or(0, |_| self.buckets.cost_ahead(key, now));
        if !quota.can_afford(cost) {
            meters.note_plan(&self.demand, now);
            self.refuse(quota.period);
        } else if ahead > 0 {
            self.refuse(meters.wait(&self.demand, ahead, now));
        } else if let Some(shared) = &self.shared {
            let mut state = shared.state.lock();
            if let Some(end) = state.take(&quota, cost, now) {
                return self.state = State::Taken(Source::Lease(end), now);
            }
            let (pause, is_trusted) = (state.pause_left(now), state.trusts_mirror(now));
            drop(state);
            let known = if is_trusted { meters.wait(&self.demand, 0, now) } else { Duration::ZERO };
            let pause = if self.queue.is_none() { pause } else { Duration::ZERO };
            if self.trusts_mirror && known.max(pause) > self.max_wait(now) {
                self.refuse(known.max(pause));
            }
        } else {
            match meters.charge(&self.demand, at, now) {
                Ok(()) => self.state = State::Taken(Source::Local, now),
                // In shadow nothing waits, but a call that would have takes its turn all the same.
                Err(wait)
                    if self.limits.is_shadow
                        && wait <= longest_wait(self.queue, &quota, cost)
                        && meters.charge(&self.demand, after(at, wait), now).is_ok() =>
                {
                    self.state = State::Waived;
                }
                Err(wait) => self.refuse(wait),
            }
        }
    }

    /// What to ask the store.
    pub(super) fn update(&self, shared: &Arc<SharedKey>) -> (BucketUpdate, Sent) {
        let (at, may_lease) =
            (Instant::now(), !self.limits.is_volatile && self.buckets.settings.has_quotas());
        let lease =
            may_lease.then(|| LeaseRequest::new(&self.buckets, shared, self.demand, at)).flatten();
        let operation = lease.as_ref().map_or(Operation::TAKE, LeaseRequest::operation);
        let max_wait = self.max_wait(at);
        self.buckets.conversion.note_runtime();
        (
            self.buckets.update_for(&self.demand, &self.limits, operation, max_wait),
            Sent { at, max_wait, lease },
        )
    }

    /// Takes in the store's answer. `is_admitted` is for all the limits that it was asked about.
    pub(super) fn told(&mut self, sent: &Sent, balance: Balance, is_admitted: bool) {
        let (Some(shared), buckets) = (&self.shared, &self.buckets) else { return };
        if is_admitted && self.demand.quota.shape == Shape::SlidingWindow {
            buckets.meters.adjust(&self.demand, Operation::Spend, sent.at);
            buckets.mirror(shared, self.demand, &self.limits, Balance::default(), sent.at);
        } else {
            buckets.mirror(shared, self.demand, &self.limits, balance, sent.at);
        }
        self.balance = Some(balance).filter(|_| is_admitted);
        if sent.is_refused_by(&balance) {
            shared.state.lock().trust_mirror(sent.at);
            self.refuse(balance.wait);
        } else if is_admitted {
            self.state = State::Taken(Source::Store, after(Instant::now(), balance.wait));
        }
    }

    pub(super) fn go_without_store(&mut self) {
        self.shared = None;
        match self.limits.without_store {
            WithoutStore::LimitLocally => {}
            WithoutStore::Allow => (self.state, self.limits.reports_quota) = (State::Waived, false),
            WithoutStore::Refuse => {
                self.queue = None;
                self.refuse(RETRY_WITHOUT_STORE);
            }
        }
    }

    /// Puts back what it has taken, for a call that is not going ahead.
    pub(super) fn undo(&mut self) {
        let State::Taken(source, _) = self.state else { return };
        let is_in_lease = |end| {
            self.shared
                .as_ref()
                .is_some_and(|shared| shared.state.lock().put_back(self.demand.cost, end))
        };
        match source {
            Source::Lease(end) if is_in_lease(end) => {}
            // The store's schedule has later turns, which this one would come to share.
            Source::Store if self.books_turn => {}
            _ => _ = self.refund(self.demand.cost),
        }
        (self.state, self.balance) = (State::Due, None);
    }

    /// Changes what it has taken to the call's real cost.
    pub(super) fn settle(&self, cost: u32) -> Option<Adjustment> {
        let reserved = self.demand.cost.get();
        let tokens = NonZeroU32::new(cost.abs_diff(reserved))?;
        if cost < reserved {
            self.refund(tokens)
        } else if self.is_guess {
            Some(self.adjust_here(tokens, Operation::Spend))
        } else {
            Some(self.adjust(tokens, Operation::Spend))
        }
    }

    pub(super) fn reset(&self) -> Adjustment {
        self.adjust(NonZeroU32::MIN, Operation::Reset)
    }

    fn refund(&self, tokens: NonZeroU32) -> Option<Adjustment> {
        let State::Taken(source, at) = self.state else { return None };
        let refund = Operation::Refund { age: at.elapsed() };
        if source != Source::Local {
            return Some(self.adjust(tokens, refund));
        }
        // A store that could not be reached has taken nothing.
        Some(self.adjust_here(tokens, refund))
    }

    fn adjust_here(&self, cost: NonZeroU32, operation: Operation) -> Adjustment {
        self.buckets.adjust_here(Demand { cost, ..self.demand }, operation)
    }

    fn adjust(&self, cost: NonZeroU32, operation: Operation) -> Adjustment {
        self.buckets.adjust(Demand { cost, ..self.demand }, operation)
    }

    /// What the caller is told of this limit, if anything.
    pub(super) fn usage(&self, now: Instant) -> Option<QuotaUsage> {
        let Demand { key, quota, .. } = self.demand;
        let standing = || {
            if let Some(wait) = self.refusal() {
                return (0, wait);
            }
            let (left, until_more) = match self.balance {
                Some(balance) => allowance(quota, balance),
                None => self.buckets.meters.allowance(key, quota, now),
            };
            let leased = self.shared.as_ref().map_or(0, |it| it.state.lock().leased(&quota, now));
            (left.saturating_add(leased).min(quota.burst_for(NonZeroU32::MIN)), until_more)
        };
        self.limits.reports_quota.then(|| self.buckets.usage(&quota, standing()))
    }

    /// How far off a turn the store may give it.
    fn max_wait(&self, now: Instant) -> Duration {
        let queue = self.queue.filter(|_| self.books_turn);
        let Demand { quota, cost, .. } = &self.demand;
        queue.map_or(Duration::ZERO, |_| {
            Deadline::cap(after(now, longest_wait(queue, quota, *cost))) - now
        })
    }

    /// In shadow, only counts the refusal.
    fn refuse(&mut self, wait: Duration) {
        self.state = State::Refused(wait);
        if self.limits.is_shadow {
            self.buckets.count_refusal(wait, true);
            self.state = State::Waived;
        }
    }
}
