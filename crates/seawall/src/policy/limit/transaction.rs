//! Taking a call's tokens from all its limits, or from none.
//!
//! Limits on this instance decide first. The store is then asked about the rest, in one update
//! where it can make that atomic. If any limit refuses, the others get their tokens back, and a call
//! that waits holds none.

use std::{cmp::Reverse, time::Duration};

use seawall_core::{
    Deadline, QuotaUsage, Rejection,
    admission::{Decision, Refusal},
};
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::Instrument;

use super::{
    debit::{Debit, Source, State},
    quota::Shape,
};
use crate::util::{
    queue::{QueueLimits, Waiter},
    time::after,
};

/// A waiter woken this late is still charged as of its turn. tokio's timer ticks each
/// millisecond, and without this a leaky bucket would lose up to a tick for every call.
const TIMER_SLACK: Duration = Duration::from_millis(2);
/// A call waits for so many leases that others have asked for, before it asks for itself.
const MAX_LEASES_AWAITED: usize = 3;

/// If it is dropped before it is committed, it gives back what it has taken.
#[derive(Debug)]
pub(super) struct Transaction {
    debits: Vec<Debit>,
    /// After a refusal, how long until all the limits could admit the call.
    wait: Option<Duration>,
}

impl Transaction {
    pub(super) fn new(mut debits: Vec<Debit>) -> Self {
        if let [only] = &mut debits[..] {
            // A sliding window takes a turn beyond its own `max_wait` for a step of the clock.
            let max_wait = |queue: Option<QueueLimits>| queue.map(|queue| queue.max_wait);
            only.books_turn = only.queue.is_some()
                && (only.demand.quota.shape != Shape::SlidingWindow
                    || max_wait(only.queue) <= max_wait(only.limits.queue));
        }
        Self { debits, wait: None }
    }

    /// Decides, and gives what was taken to `admitted`.
    pub(super) fn decide<T: 'static>(mut self, admitted: fn(Vec<Debit>) -> T) -> Decision<T> {
        let now = Instant::now();
        self.decide_here(true, now, now);
        if self.wait.is_some() {
            let Some(place) = self.join_queue(now) else { return Decision::Refuse(self.refusal()) };
            return Decision::Wait(Box::pin(
                async move { self.wait_in(place).await.map(admitted) },
            ));
        }
        if self.debits.iter().all(|debit| debit.state != State::Due) {
            return Decision::Admit(admitted(self.commit()));
        }
        Decision::Wait(Box::pin(async move {
            self.ask_store(true).await;
            if self.wait.is_none() {
                return Ok(admitted(self.commit()));
            }
            let place = self.join_queue(now).ok_or_else(|| self.refusal())?;
            self.wait_in(place).await.map(admitted)
        }))
    }

    fn commit(mut self) -> Vec<Debit> {
        std::mem::take(&mut self.debits)
    }

    fn decide_here(&mut self, is_new: bool, at: Instant, now: Instant) {
        let first = self.debits.get(1).map(|_| self.debits[0].buckets.clone());
        let _together = first.as_ref().map(|first| first.together.lock());
        for debit in self.debits.iter_mut().filter(|debit| debit.state == State::Due) {
            debit.decide_here(is_new, at, now);
        }
        self.back_out_if_refused(now);
    }

    fn back_out_if_refused(&mut self, now: Instant) {
        let Some(wait) = self.debits.iter().filter_map(Debit::refusal).max() else { return };
        // A limit that the store has not been asked about may be known to refuse for longer.
        let unasked =
            self.debits.iter().filter(|it| it.state == State::Due && !it.limits.is_shadow);
        let known = unasked.map(|debit| debit.buckets.meters.wait(&debit.demand, 0, now));
        self.wait = Some(known.fold(wait, Duration::max));
        self.debits.iter_mut().for_each(Debit::undo);
    }

    async fn ask_store(&mut self, is_new: bool) {
        for shared in self.debits.iter().filter_map(Debit::due_at_store) {
            shared.settled().await;
        }
        for _ in 0..MAX_LEASES_AWAITED {
            let mut keys = self.debits.iter().filter_map(Debit::due_at_store);
            let Some(lease) = keys.find_map(|shared| shared.state.lock().lease_request.end())
            else {
                break;
            };
            lease.await;
            let now = Instant::now();
            self.decide_here(is_new, now, now);
            if self.wait.is_some() {
                return;
            }
        }
        while self.wait.is_none() && self.send_next_batch().await.is_some() {
            // Any limit whose store has failed now decides here.
            let now = Instant::now();
            if self.wait.is_none() {
                self.decide_here(is_new, now, now);
            }
        }
        if let [only] = &self.debits[..]
            && let State::Taken(Source::Store, turn) = only.state
            && turn > Instant::now()
            && !only.limits.is_shadow
        {
            let _counted = only.buckets.line(only.demand.key, turn).join(usize::MAX, 0);
            sleep_until(turn).await;
        }
    }

    /// Asks about the limits that the store can decide together. `None` if none is left.
    async fn send_next_batch(&mut self) -> Option<()> {
        // The longest period goes first, since its refusal is likely to be the longest.
        let due = self.debits.iter().filter(|debit| debit.due_at_store().is_some());
        let first = due.min_by_key(|it| (it.limits.is_shadow, Reverse(it.demand.quota.period)))?;
        let store = first.buckets.settings.store.clone()?;
        let shard = |debit: &Debit| debit.buckets.shard(&debit.demand, &debit.limits);
        let goes_with_first = |debit: &Debit| {
            // A limit in shadow must not keep others from being charged.
            std::ptr::eq(debit, first) || (!debit.limits.is_shadow && shard(debit) == shard(first))
        };
        let (updates, batch): (Vec<_>, Vec<_>) = (self.debits.iter().enumerate())
            .filter_map(|(index, debit)| {
                let (update, sent) =
                    debit.update(debit.due_at_store().filter(|_| goes_with_first(debit))?);
                Some((update, (index, sent)))
            })
            .unzip();

        let (indexes, mut sent): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let has_lease = sent.iter().any(|sent| sent.lease.is_some());
        let exchange = async move {
            let balances = store.send(&updates).await.ok()?;
            let is_admitted = !sent.iter().zip(&balances).any(|(sent, it)| sent.is_refused_by(it));
            for (sent, balance) in sent.iter_mut().zip(&balances) {
                let is_own_answer = is_admitted || sent.is_refused_by(balance);
                sent.lease.take().into_iter().for_each(|it| it.answered(*balance, is_own_answer));
            }
            Some((sent, balances, is_admitted))
        };
        // A lease is for other calls too, so it must arrive even if this one's caller leaves.
        let answer = match has_lease {
            true => tokio::spawn(exchange.in_current_span()).await.ok().flatten(),
            false => exchange.await,
        };
        let Some((sent, balances, is_admitted)) = answer else {
            indexes.iter().for_each(|index| self.debits[*index].go_without_store());
            return Some(());
        };
        for ((index, sent), balance) in indexes.into_iter().zip(&sent).zip(balances) {
            self.debits[index].told(sent, balance, is_admitted);
        }
        self.back_out_if_refused(Instant::now());
        Some(())
    }

    /// When a call that came at this time must stop waiting. `None` if it cannot have its turn by then.
    fn patience(&self, arrived: Instant) -> Option<Instant> {
        let refusers = self.debits.iter().filter(|debit| debit.refusal().is_some());
        let max_wait = refusers.map(|debit| Some(debit.local_queue()?.max_wait)).min()??;
        let until = Deadline::cap(after(arrived, max_wait));
        (after(arrived, self.wait?) <= until).then_some(until)
    }

    /// Takes a place in the queue of the limit that refuses for longest.
    fn join_queue(&self, arrived: Instant) -> Option<Place> {
        let until = self.patience(arrived)?;
        let (limit, debit) = self.debits.iter().enumerate().max_by_key(|(_, it)| it.refusal())?;
        let line = debit.buckets.line(debit.demand.key, arrived);
        let waiter = line.join(debit.local_queue()?.length, debit.demand.cost.get())?;
        Some(Place { waiter, limit, arrived, until })
    }

    async fn wait_in(mut self, place: Place) -> Result<Vec<Debit>, Refusal> {
        let Place { waiter, limit, arrived, until } = place;
        let (first_wait, refuser) = (self.wait, self.debits[limit].state);
        if waiter.wait(until, self.take_when_due(limit, arrived)).await.is_none() {
            self.debits.iter_mut().for_each(Debit::undo);
            (self.wait, self.debits[limit].state) = (first_wait, refuser);
        }
        if self.wait.is_some() { Err(self.refusal()) } else { Ok(self.commit()) }
    }

    /// Tries again until the call is admitted, or is refused by a limit that it cannot wait for.
    async fn take_when_due(&mut self, limit: usize, arrived: Instant) {
        // A window's promise is about the moments at which calls really pass, and a store has its own clock.
        let is_strict =
            |debit: &Debit| debit.demand.quota.shape.is_window() || debit.shared.is_some();
        let slack = if self.debits.iter().any(is_strict) { Duration::ZERO } else { TIMER_SLACK };
        let (buckets, mut due) = (self.debits[limit].buckets.clone(), arrived);
        loop {
            let (now, rate_changed) = (Instant::now(), buckets.rate_changed.notified());
            due = due.max(now.checked_sub(slack).unwrap_or(now)).min(now);
            self.start_again();
            self.decide_here(false, due, now);
            if self.wait.is_none() {
                self.ask_store(false).await;
            }
            let mut refusers = self.debits.iter().filter(|debit| debit.refusal().is_some());
            let Some(wait) = self.wait.filter(|_| refusers.all(|it| it.local_queue().is_some()))
            else {
                return;
            };
            due = after(due, wait);
            if due > now && timeout_at(due, rate_changed).await.is_ok() {
                due = Instant::now();
            }
        }
    }

    fn start_again(&mut self) {
        self.wait = None;
        for debit in self.debits.iter_mut().filter(|debit| debit.state != State::Waived) {
            let (has_plan, quota) =
                (debit.demand.quota != debit.limits.quota, debit.buckets.limits().quota);
            (debit.state, debit.limits.quota) = (State::Due, quota);
            if !has_plan {
                debit.demand.quota = quota;
            }
        }
    }

    fn refusal(&self) -> Refusal {
        for debit in &self.debits {
            debit.refusal().inspect(|wait| debit.buckets.count_refusal(*wait, false));
        }
        let why = Rejection::RateLimited { retry_after: self.wait.unwrap_or_default() };
        Refusal::from(why).with_usage(usage(&self.debits))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.debits.iter_mut().for_each(Debit::undo);
    }
}

/// A call's place in the queue of one of its limits.
struct Place {
    waiter: Waiter,
    limit: usize,
    arrived: Instant,
    until: Instant,
}

/// What the caller is told of the limits that report their quotas.
pub(super) fn usage(debits: &[Debit]) -> Box<[QuotaUsage]> {
    debits.iter().filter_map(|debit| debit.usage(Instant::now())).collect()
}
