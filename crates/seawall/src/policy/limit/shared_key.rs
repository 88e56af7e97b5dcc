//! What one instance knows of one key of a shared limit: how busy it is, and its lease.
//!
//! A busy key takes its tokens from the store in batches, as in bucket4j and Doorman. In GCRA each
//! token has a theoretical time, and the limit holds as long as none is used after that. So a
//! bucket's leased tokens lapse one by one, and a fixed window's all lapse when it ends.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::quota::{Quota, Shape};
use crate::{
    key::{Claim, KeyId, KeyTable},
    store::Balance,
    util::{sync::Mutex, time::after},
};

/// A lease is for the calls of this long.
pub(super) const LEASE_TIME: Duration = Duration::from_millis(40);
/// A key is busy from so many calls in that time.
const BUSY_CALLS: f64 = 10.0;
/// A limit of no more than this is never leased.
const SMALL_COUNT: u32 = 100;
/// Unless it is soon regained, a lease is at most one token in so many of the bucket's.
const LEASE_SHARE: u32 = 32;
/// After a refusal the mirror answers for this long. Another instance may have given tokens back.
const TRUST_TIME: Duration = Duration::from_secs(1);
/// A key's state is kept for this long after its last call.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct SharedKeys(KeyTable<Arc<SharedKey>>);

#[derive(Debug)]
pub(super) struct SharedKey {
    key: Option<KeyId>,
    pub(super) state: Mutex<KeyState>,
}

#[derive(Debug)]
pub(super) struct KeyState {
    /// The calls and their tokens since `counted_from`, and for each lease time before it.
    counting: Traffic,
    recent: Traffic,
    counted_from: Instant,
    lease: Option<Lease>,
    /// While a lease has come short, the store is left to gather tokens.
    paused_until: Instant,
    trusted_until: Instant,
    /// When the update was sent whose balance the mirror has.
    pub(super) mirrored: Instant,
    pub(super) lease_request: UnderWay,
    pub(super) settlement: UnderWay,
}

#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    calls: f64,
    tokens: f64,
}

#[derive(Debug)]
struct Lease {
    quota: Quota,
    tokens: u32,
    /// When the last of them lapses, which also tells one lease from another.
    end: Instant,
}

/// A call to the store that others can wait for. It has ended when its sender is dropped.
#[derive(Debug, Default)]
pub(super) struct UnderWay(Option<watch::Receiver<()>>);

impl UnderWay {
    pub(super) fn start(&mut self) -> watch::Sender<()> {
        let (sender, receiver) = watch::channel(());
        self.0 = Some(receiver);
        sender
    }

    /// `None` if it has ended.
    pub(super) fn end(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        self.0.take_if(|receiver| receiver.has_changed().is_err());
        let mut receiver = self.0.clone()?;
        Some(async move { _ = receiver.changed().await })
    }
}

impl SharedKeys {
    pub(super) fn new(max_keys: usize) -> Self {
        Self(KeyTable::new(SharedKey::new(None, Instant::now()), max_keys))
    }

    pub(super) fn resize(&self, max_keys: usize) {
        self.0.resize(max_keys);
    }

    pub(super) fn get(&self, key: Option<KeyId>, now: Instant) -> Arc<SharedKey> {
        let claim = |shared: &Arc<SharedKey>| match Claim::while_used(shared) {
            Claim::Lapsed if now < shared.state.lock().counted_from + IDLE_TIME => {
                Claim::Weak { rank: shared.state.lock().recent.calls as u64 }
            }
            claim => claim,
        };
        let shared = self.0.with(key, || now, claim, || SharedKey::new(key, now), Arc::clone);
        // A key that has no room must not spend another's lease.
        if shared.key == key { shared } else { SharedKey::new(key, now) }
    }
}

impl SharedKey {
    /// Waits until the store has this instance's latest refund, reset or real cost.
    pub(super) async fn settled(&self) {
        let end = self.state.lock().settlement.end();
        if let Some(end) = end {
            end.await;
        }
    }

    fn new(key: Option<KeyId>, now: Instant) -> Arc<Self> {
        let state = KeyState {
            counting: Traffic::default(),
            recent: Traffic::default(),
            counted_from: now,
            lease: None,
            paused_until: now,
            trusted_until: now,
            mirrored: now,
            lease_request: UnderWay::default(),
            settlement: UnderWay::default(),
        };
        Arc::new(Self { key, state: Mutex::new(state) })
    }
}

impl KeyState {
    pub(super) fn count_call(&mut self, cost: NonZeroU32, now: Instant) {
        let lease_times = (now - self.counted_from).div_duration_f64(LEASE_TIME);
        if lease_times >= 1.0 {
            let Traffic { calls, tokens } = std::mem::take(&mut self.counting);
            self.recent = Traffic { calls: calls / lease_times, tokens: tokens / lease_times };
            self.counted_from = now;
        }
        self.counting.calls += 1.0;
        self.counting.tokens += f64::from(cost.get());
    }

    /// How many tokens to ask for besides a call's own.
    pub(super) fn wanted(&self, quota: &Quota) -> u32 {
        let burst = quota.burst_for(NonZeroU32::MIN);
        let can_lease = match quota.shape {
            // The tokens of a bucket that fills sooner would lapse on their way here.
            Shape::TokenBucket => quota.time_for(burst.into()) >= LEASE_TIME * 2,
            shape => shape.is_fixed_window(),
        };
        if !can_lease || quota.count <= SMALL_COUNT || self.recent.calls < BUSY_CALLS {
            return 0;
        }
        let regained = LEASE_TIME.div_duration_f64(quota.time_for(1)) as u32;
        (self.recent.tokens as u32).min(regained.max(burst / LEASE_SHARE)).min(burst / 4)
    }

    /// The leased tokens that can be used now.
    pub(super) fn leased(&self, quota: &Quota, now: Instant) -> u32 {
        match self.lease.as_ref().filter(|lease| lease.quota == *quota && now < lease.end) {
            Some(lease) if quota.shape.is_fixed_window() => lease.tokens,
            Some(lease) => {
                lease.tokens.min((lease.end - now).div_duration_f64(quota.time_for(1)) as u32)
            }
            None => 0,
        }
    }

    /// Gives the end of the lease that the tokens came from.
    pub(super) fn take(
        &mut self,
        quota: &Quota,
        cost: NonZeroU32,
        now: Instant,
    ) -> Option<Instant> {
        let left = self.leased(quota, now).checked_sub(cost.get())?;
        let lease = self.lease.as_mut()?;
        lease.tokens = left;
        Some(lease.end)
    }

    /// False if that lease is gone.
    pub(super) fn put_back(&mut self, cost: NonZeroU32, end: Instant) -> bool {
        let lease = self.lease.as_mut().filter(|lease| lease.end == end);
        lease.map(|lease| lease.tokens += cost.get()).is_some()
    }

    /// Ends that lease, and gives its unused tokens.
    pub(super) fn end_lease(&mut self, end: Instant) -> Option<NonZeroU32> {
        let lease = self.lease.take_if(|lease| lease.end == end)?;
        NonZeroU32::new(lease.tokens).filter(|_| Instant::now() < end)
    }

    /// Keeps the tokens that the store has leased, if any, and gives the end of their lease.
    pub(super) fn start_lease(
        &mut self,
        quota: Quota,
        balance: Balance,
        sent: Instant,
    ) -> Option<Instant> {
        NonZeroU32::new(balance.leased)?;
        let (kept, life) = match quota.shape.is_fixed_window() {
            true => (self.leased(&quota, Instant::now()), balance.window_left),
            false => (0, balance.debt),
        };
        let end = after(sent, life);
        self.lease = Some(Lease { quota, tokens: kept + balance.leased, end });
        Some(end)
    }

    pub(super) fn pause(&mut self, sent: Instant) {
        self.paused_until = sent + LEASE_TIME;
    }

    pub(super) fn pause_left(&self, now: Instant) -> Duration {
        self.paused_until - now
    }

    pub(super) fn trust_mirror(&mut self, sent: Instant) {
        self.trusted_until = sent + TRUST_TIME;
    }

    pub(super) fn trusts_mirror(&self, now: Instant) -> bool {
        now < self.trusted_until
    }

    /// Has the next call ask the store, since this instance is changing the bucket.
    pub(super) fn doubt_mirror(&mut self, now: Instant) {
        self.trusted_until = now;
    }

    pub(super) fn drop_lease(&mut self, now: Instant) {
        (self.lease, self.paused_until) = (None, now);
    }
}
