//! Redis as a rate limiter's buckets.

use std::{hash::BuildHasher, sync::Arc, time::Duration};

use foldhash::quality::FixedState;
use fred::{types::Value, util::redis_keyslot};

use crate::{
    redis::{Redis, script},
    store::{
        Balance, BucketUpdate, Change, Charge, Charged, Digest, FixedWindow, LimitStore, Listener,
        Operation, QuotaStore, StoreFuture, Target,
    },
    util::time::nanos,
};

impl LimitStore for Redis {
    fn charge<'a>(
        &'a self,
        limiter: &'a str,
        key: Option<Digest>,
        charge: Charge,
    ) -> StoreFuture<'a, Charged> {
        Box::pin(async move {
            let (limiter, group, operation) = (limiter.into(), limiter.into(), Operation::TAKE);
            let update =
                BucketUpdate { limiter, group, key, charge, fixed_window: None, operation };
            let Balance { wait, debt, .. } = <dyn LimitStore>::send(self, &[update]).await?[0];
            Ok(Charged { wait, debt })
        })
    }

    fn watch_for_loss(&self, limiter: &str, listener: Listener) {
        self.link().context.listeners.add(&in_events(limiter), listener);
    }

    fn quotas(&self) -> Option<&dyn QuotaStore> {
        Some(self)
    }
}

impl QuotaStore for Redis {
    fn update<'a>(&'a self, updates: &'a [BucketUpdate]) -> StoreFuture<'a, Vec<Balance>> {
        Box::pin(async move {
            let keys: Vec<_> = updates.iter().map(|update| self.bucket_key(update)).collect();
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            let link = self.link();
            let mut words = vec![time(link.command_timeout)];
            words.extend(updates.iter().flat_map(arguments));
            for reset in updates.iter().filter(|update| update.operation == Operation::Reset) {
                let change =
                    Change::Invalidate(reset.key.map_or(Target::Everything, Target::Resource));
                words.extend(link.context.changed(&in_events(&reset.limiter), change));
            }
            let numbers: Vec<u64> =
                link.run(&script::UPDATE_LIMITS, &keys, words, link.patience()).await?;
            let balance = |&[wait, debt, leased, window_left]: &[u64; 4]| Balance {
                wait: Duration::from_nanos(wait),
                debt: Duration::from_nanos(debt),
                leased: leased as u32,
                window_left: Duration::from_nanos(window_left),
            };
            Ok(numbers.as_chunks().0.iter().map(balance).collect())
        })
    }

    fn shard(&self, update: &BucketUpdate) -> u64 {
        let slot = self.is_cluster().then(|| redis_keyslot(self.bucket_key(update).as_bytes()));
        FixedState::default().hash_one((Arc::as_ptr(&self.link().context), slot))
    }
}

impl Redis {
    fn is_cluster(&self) -> bool {
        self.link().context.dialer.config.server.is_clustered()
    }

    fn bucket_key(&self, update: &BucketUpdate) -> String {
        let beside = if self.is_cluster() { &update.group } else { &update.limiter };
        let suffix = if update.charge.window.is_some() { ":window" } else { "" };
        self.link().context.keys.bucket(&update.limiter, beside, update.key) + suffix
    }
}

/// A limit's name in events, which sets it apart from a cache's.
fn in_events(limiter: &str) -> String {
    format!("limit.{limiter}")
}

/// In the order in which `update_limits.lua` reads them.
fn arguments(BucketUpdate { charge, fixed_window, operation, .. }: &BucketUpdate) -> [Value; 13] {
    let (shape, period) = match (charge.window, *fixed_window) {
        (Some(period), _) => ("sliding", period),
        (None, Some(FixedWindow::FromFirstUse(period))) => ("fixed", period),
        (None, Some(FixedWindow::Calendar(period))) => ("calendar", period),
        (None, None) => ("bucket", Duration::ZERO),
    };
    let (operation, lease, span) = match *operation {
        Operation::Take { lease, lease_time } => ("take", lease, lease_time),
        Operation::Spend => ("spend", 0, Duration::ZERO),
        Operation::Refund { age } => ("refund", 0, age),
        Operation::Reset => ("reset", 0, Duration::ZERO),
    };
    [
        shape.into(),
        operation.into(),
        time(charge.interval),
        charge.burst.into(),
        charge.cost.into(),
        time(charge.max_wait),
        u32::from(charge.has_plans).into(),
        time(charge.known_debt),
        time(charge.known_age),
        time(period),
        time(charge.longest_wait),
        lease.into(),
        time(span),
    ]
}

fn time(time: Duration) -> Value {
    Value::Integer(nanos(time) as i64)
}
