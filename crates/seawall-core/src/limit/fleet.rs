//! A limiter whose buckets are in a shared store.
//!
//! The local buckets mirror what the store last said. A debt only grows by others' calls, so a key
//! that the mirror refuses needs no round trip. And if the store is lost, limiting goes on from
//! where the fleet stood.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Buckets, Token, buckets::Rules, meter::Meter, meters::Demand};
use crate::{
    gate::{Admission, Refusal},
    key::KeyId,
    store::{Charge, Charged, LimitStore},
    time::{after, nanos},
    timeout::Deadline,
};

const RETRY_WITHOUT_STORE: Duration = Duration::from_secs(1);

/// What a shared limiter does while its store cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WithoutStore {
    /// Each instance applies the whole limit by itself.
    LimitLocally,
    /// Every call passes.
    Allow,
    /// Every call is refused.
    Refuse,
}

impl Rules {
    /// What tells a store of this quota, and takes nothing.
    pub(super) fn free_charge(&self) -> Charge {
        let (quota, cost) = (self.quota, NonZeroU32::MIN);
        let max_wait = self.longest_wait(&Demand { key: None, quota, cost });
        Charge { cost: 0, ..quota.for_store(cost, max_wait, false) }
    }
}

impl Buckets {
    pub(super) fn enter_shared(
        self: &Arc<Self>,
        store: &Arc<dyn LimitStore>,
        demand: Demand,
        rules: Rules,
    ) -> Admission<Token> {
        let now = Instant::now();
        let max_wait = Deadline::cap(after(now, rules.longest_wait(&demand))) - now;
        let known_wait = self.meters.wait(&demand, 0, now);
        if known_wait > max_wait {
            return self.refuse(&demand, known_wait).into();
        }

        let (this, store) = (self.clone(), store.clone());
        Admission::Later(Box::pin(async move {
            this.conversion.note_runtime();
            let key = demand.key.map(KeyId::shared_name);
            let charge = demand.quota.for_store(demand.cost, max_wait, this.settings.has_plans);
            let Ok(charged) = store.charge(&this.settings.name, key, charge).await else {
                return this.decide_without_store(demand, rules).await;
            };
            let Charged { wait, debt } = charged;
            if let Some(latest) = this.learn(demand, &rules, charged, wait <= max_wait, now) {
                // This charge may have landed after the conversion, and undone it.
                let name = this.settings.name.clone();
                tokio::spawn(async move { store.charge(&name, key, latest.free_charge()).await });
            }
            if wait > max_wait {
                return this.refuse(&demand, wait);
            }
            if !wait.is_zero() && !rules.is_shadow {
                let _counted = this.line(demand.key, now).join(usize::MAX, 0);
                sleep(wait).await;
            }
            let standing = || Meter::bucket(demand.quota, nanos(debt)).standing(nanos(wait));
            Ok(Token(this.usage(&demand.quota, standing)))
        }))
    }

    /// Mirrors what the store said. Gives the latest rules if the call's quota has been replaced.
    fn learn(
        &self,
        demand: Demand,
        rules: &Rules,
        charged: Charged,
        admitted: bool,
        sent: Instant,
    ) -> Option<Rules> {
        let (_unchanging, latest) = (self.conversion.changing.read(), self.rules.get());
        if demand.quota != rules.quota || latest.quota == rules.quota {
            self.meters.learn(&demand, charged, admitted, sent);
            return None;
        }
        let quota = latest.quota;
        let debt = quota.take_over(nanos(charged.debt), &rules.quota);
        let converted = Charged { wait: Duration::ZERO, debt: Duration::from_nanos(debt) };
        self.meters.learn(&Demand { quota, ..demand }, converted, admitted, sent);
        Some(latest)
    }

    async fn decide_without_store(
        self: &Arc<Self>,
        demand: Demand,
        rules: Rules,
    ) -> Result<Token, Refusal> {
        match self.settings.without_store {
            WithoutStore::Allow => Ok(Token(None)),
            WithoutStore::Refuse => self.refuse(&demand, RETRY_WITHOUT_STORE),
            WithoutStore::LimitLocally => self.enter_local(&demand, &rules).decided().await,
        }
    }
}
