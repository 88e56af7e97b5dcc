//! A batch's calls to the shared store.

use std::sync::Arc;

use seawall_core::BoxFuture;

use super::queue::Queue;
use crate::{
    policy::cache::tier::{MAX_KEYS_PER_CALL, Tier},
    store::{
        Acquire, Acquired, Digest, End, Lease, Place, Reading, StoreError, StoreFuture, Validity,
    },
};

type StoreQueue<Request, Answer> = Queue<Request, Result<Answer, StoreError>>;

#[derive(Default)]
pub(in crate::policy::cache) struct StoreQueues {
    pub(in crate::policy::cache) reads: StoreQueue<Place, (Reading, Validity)>,
    pub(in crate::policy::cache) acquires: StoreQueue<(Place, Digest, Acquire), Acquired>,
    pub(in crate::policy::cache) renewals: StoreQueue<(Place, Lease), bool>,
    pub(in crate::policy::cache) releases: StoreQueue<(Place, Lease, End), bool>,
}

impl StoreQueues {
    /// Sends all that has been asked so far, side by side. `None` if there is nothing.
    pub(super) fn round(&self, tier: &Arc<Tier>) -> Option<BoxFuture<()>> {
        let Self { reads, acquires, renewals, releases } = self;
        if reads.is_empty() && acquires.is_empty() && renewals.is_empty() && releases.is_empty() {
            return None;
        }
        let reads = send(tier, reads, |tier, places| {
            Box::pin(async move { tier.store.read_many(&places).await })
        });
        let acquires = send(tier, acquires, |tier, requests| {
            Box::pin(async move { tier.store.acquire_many(&requests, tier.lease_time).await })
        });
        let renewals = send(tier, renewals, |tier, leases| {
            Box::pin(async move { tier.store.renew_many(&leases, tier.lease_time).await })
        });
        let releases = send(tier, releases, |tier, leases| tier.store.release_many(leases));
        Some(Box::pin(async { _ = tokio::join!(reads, acquires, renewals, releases) }))
    }
}

/// Sends a queue in as few calls as the store takes. Once one has failed, the rest are not made.
fn send<Request: Send + 'static, Answer: Send + 'static>(
    tier: &Arc<Tier>,
    queue: &StoreQueue<Request, Answer>,
    call: fn(&Tier, Vec<Request>) -> StoreFuture<'_, Vec<Answer>>,
) -> BoxFuture<()> {
    let (tier, mut asked) = (tier.clone(), queue.take());
    Box::pin(async move {
        loop {
            let (requests, senders): (Vec<_>, Vec<_>) =
                asked.by_ref().take(MAX_KEYS_PER_CALL).unzip();
            if requests.is_empty() {
                return;
            }
            let error = match tier.counted(call(&tier, requests)).await {
                Ok(answers) if answers.len() == senders.len() => {
                    for (sender, answer) in senders.into_iter().zip(answers) {
                        _ = sender.send(Ok(answer));
                    }
                    continue;
                }
                Ok(_) => StoreError::new("the answers do not match the requests in number"),
                Err(error) => error,
            };
            for sender in senders.into_iter().chain(asked.map(|(_, sender)| sender)) {
                _ = sender.send(Err(error.clone()));
            }
            return;
        }
    })
}
