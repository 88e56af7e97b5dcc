use std::time::Duration;

use seawall::{prelude::*, stack::Guard};

use crate::pool::{Pool, User};

#[derive(Clone, Debug)]
pub struct Users {
    pool: Pool,
    guard: Guard,
    cache: Cache<u64, Option<User>>,
}

impl Users {
    pub fn new(pool: Pool) -> anyhow::Result<Self> {
        let guard = Stack::builder()
            .retry(Retry::builder())
            .breaker(Breaker::builder())
            .timeout(Duration::from_secs(2));
        let cache = Cache::serde_builder()
            .default_ttl(Duration::from_secs(30))
            .stale_if_error(Duration::from_secs(600));
        Ok(Self { pool, guard: guard.build()?.into(), cache: cache.build()? })
    }

    pub async fn find(&self, id: u64) -> anyhow::Result<Option<User>> {
        // A read is safe to repeat, so `run_idempotent` retries it.
        let load = async || self.guard.run_idempotent(async || self.pool.select(id).await).await;
        Ok(self.cache.get_or_load_scoped(id, load).await?.into_inner())
    }

    pub async fn save(&self, id: u64, user: User) -> anyhow::Result<()> {
        // `run` makes at most one attempt.
        let result = self.guard.run(async || self.pool.upsert(id, user).await).await;
        // A write that reports an error may still have been committed.
        self.cache.invalidate(id).await?;
        Ok(result?)
    }
}
