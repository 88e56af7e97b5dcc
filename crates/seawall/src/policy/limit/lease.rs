//! Asking the store for a busy key's next tokens, along with a call's own.

use std::sync::Arc;

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Buckets,
    meters::Demand,
    quota::Shape,
    shared_key::{IDLE_TIME, LEASE_TIME, SharedKey},
};
use crate::store::{Balance, Operation};

#[derive(Debug)]
pub(super) struct LeaseRequest {
    buckets: Arc<Buckets>,
    shared: Arc<SharedKey>,
    demand: Demand,
    tokens: u32,
    sent: Instant,
    /// Calls that could use the lease wait until this is dropped.
    _under_way: watch::Sender<()>,
}

impl LeaseRequest {
    /// `None` unless the key is busy, and has no other request under way.
    pub(super) fn new(
        buckets: &Arc<Buckets>,
        shared: &Arc<SharedKey>,
        demand: Demand,
        sent: Instant,
    ) -> Option<Self> {
        let mut state = shared.state.lock();
        let tokens = state.wanted(&demand.quota);
        (tokens > 0 && state.lease_request.end().is_none()).then(|| {
            let (buckets, shared, _under_way) =
                (buckets.clone(), shared.clone(), state.lease_request.start());
            Self { buckets, shared, demand, tokens, sent, _under_way }
        })
    }

    pub(super) fn operation(&self) -> Operation {
        Operation::Take { lease: self.tokens, lease_time: LEASE_TIME }
    }

    /// Keeps what was granted. `is_own_answer` is false if it was another limit that refused the call.
    pub(super) fn answered(self, balance: Balance, is_own_answer: bool) {
        let Self { buckets, shared, demand, tokens, sent, .. } = self;
        let mut state = shared.state.lock();
        let end = state.start_lease(demand.quota, balance, sent);
        if demand.quota.shape == Shape::TokenBucket && balance.leased < tokens && is_own_answer {
            state.pause(sent);
        }
        drop(state);
        // A window gets back what is left once that has had time to be used.
        let Some(end) = end.filter(|_| demand.quota.shape.is_fixed_window()) else { return };
        let taken = Instant::now();
        tokio::spawn(async move {
            sleep(IDLE_TIME).await;
            let unused = shared.state.lock().end_lease(end);
            if let Some(cost) = unused {
                buckets
                    .adjust(Demand { cost, ..demand }, Operation::Refund { age: taken.elapsed() });
            }
        });
    }
}
