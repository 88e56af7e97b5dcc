//! A limiter whose buckets are in a shared store.
//!
//! The local buckets mirror what the store last said. A debt only grows by others' calls, so a key
//! that the mirror refuses needs no round trip. And if the store is lost, limiting goes on from
//! where the fleet stood.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Buckets, Token};
use crate::{
    gate::{Admission, Refusal},
    key::Facts,
    store::{Charged, LimitStore},
    time::{after, nanos},
    timeout::Deadline,
};

const RETRY_WITHOUT_STORE: Duration = Duration::from_secs(1);

/// What a shared limiter does while its store cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WithoutStore {
    /// Each instance applies the whole limit by itself.
    LimitLocally,
    /// Every call passes.
    Allow,
    /// Every call is refused.
    Refuse,
}

impl Buckets {
    pub(super) fn enter_shared(
        this: &Arc<Self>,
        store: &Arc<dyn LimitStore>,
        facts: &Facts,
        cost: NonZeroU32,
    ) -> Admission<Token> {
        let now = Instant::now();
        let max_wait = this.waiting.as_ref().map_or(Duration::ZERO, |(queue, _)| {
            let full_queue =
                this.quota.time_for((queue.length as u64).saturating_mul(cost.get().into()));
            Deadline::cap(after(now, queue.max_wait.min(full_queue))) - now
        });
        let known_wait = this.quota.wait(this.debt(facts.key, now), 0, cost);
        if known_wait > max_wait {
            return Admission::Refused(this.refuse(known_wait));
        }

        let (this, store, facts) = (this.clone(), store.clone(), *facts);
        Admission::Later(Box::pin(async move {
            let charge = this.quota.for_store(cost, max_wait);
            let Ok(Charged { wait, debt }) =
                store.charge(&this.settings.name, facts.digest, charge).await
            else {
                return this.decide_without_store(&facts).await;
            };
            this.learn(facts.key, nanos(debt), now);
            if wait > max_wait {
                return Err(this.refuse(wait));
            }
            if !wait.is_zero() {
                let _counted = this.line(facts.key, now).and_then(|line| line.join(usize::MAX, 0));
                sleep(wait).await;
            }
            Ok(this.token(nanos(debt.saturating_sub(wait))))
        }))
    }

    async fn decide_without_store(self: &Arc<Self>, facts: &Facts) -> Result<Token, Refusal> {
        match self.settings.without_store {
            WithoutStore::Allow => Ok(self.token(0)),
            WithoutStore::Refuse => Err(self.refuse(RETRY_WITHOUT_STORE)),
            WithoutStore::LimitLocally => match Self::enter_local(self, facts) {
                Admission::Now(token) => Ok(token),
                Admission::Later(decision) => decision.await,
                Admission::Refused(refusal) => Err(refusal),
            },
        }
    }
}
