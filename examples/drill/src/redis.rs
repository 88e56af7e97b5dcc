//! The Redis server that a fleet shares, and its outage.

use std::{ops::Range, process::Command, sync::Arc, time::Duration};

use seawall::{ConfigError, Redis};
use seawall_testkit::{Running, eventually, redis::RedisServer};
use tokio::time::{Instant, sleep_until};

pub const HOW_TO_INSTALL: &str = "\
--fleet starts its own Redis, but neither redis-server nor valkey-server is on PATH.
Install Redis 7 or later, or Valkey, with one of:
  sudo apt-get install redis-server
  sudo dnf install valkey
  brew install redis";

pub fn is_installed() -> bool {
    let runs = |program| Command::new(program).arg("--version").output().is_ok();
    ["redis-server", "valkey-server"].into_iter().any(runs)
}

/// Killed when dropped.
#[derive(Debug)]
pub(crate) struct SharedRedis {
    server: Arc<RedisServer>,
    outage: Range<Duration>,
}

impl SharedRedis {
    pub(crate) async fn start(outage: Range<Duration>) -> Self {
        Self { server: Arc::new(RedisServer::start().await), outage }
    }

    /// A connection for one instance, with the default deadline that an app would have.
    pub(crate) async fn connect(&self) -> Result<Redis, ConfigError> {
        let redis = Redis::url(&self.server.url()).namespace("seawall").connect().await?;
        eventually("it connects", async || redis.is_connected()).await;
        Ok(redis)
    }

    /// Freezes the server, which is worse than killing it: nothing tells its clients.
    pub(crate) fn schedule_outage(&self, started: Instant) -> Running {
        // Weak, so that the server ends with the run even if this task has yet to.
        let (server, Range { start, end }) = (Arc::downgrade(&self.server), self.outage.clone());
        Running::spawn(async move {
            sleep_until(started + start).await;
            server.upgrade()?.freeze();
            sleep_until(started + end).await;
            server.upgrade()?.thaw();
            Some(())
        })
    }
}
