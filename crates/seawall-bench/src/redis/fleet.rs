//! Instances that share a limiter and a cache, and a steady load on them.

use std::time::Duration;

use seawall::{prelude::*, redis::RedisBuilder};
use seawall_testkit::{eventually, ms, secs};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneService};

pub(super) const INSTANCES: u32 = 2;
pub(super) const REQUESTS_PER_SECOND: u32 = 1_000;
pub(super) const ORIGIN_WORK: Duration = ms(2);
/// A request that takes longer has failed.
const PATIENCE: Duration = secs(5);
const HOT_KEYS: u32 = 100;
/// One round of requests in this many is for a hot key.
const HOT_EVERY: u32 = 3;
/// How many rounds each instance is behind the last, so that it finds the value already stored.
const LAG: u32 = 10 * HOT_EVERY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    /// Asked for again and again.
    Hot(u32),
    /// Asked of each instance once, so it is never in the local tier.
    Cold(u32),
}

impl Key {
    /// Each instance gets one request in a round.
    pub(super) fn for_round(round: u32, instance: u32) -> Self {
        if round.is_multiple_of(HOT_EVERY) {
            Self::Hot(round % HOT_KEYS)
        } else {
            Self::Cold(round + LAG * (INSTANCES - instance))
        }
    }

    fn id(self) -> u32 {
        match self {
            Self::Hot(number) => number,
            Self::Cold(number) => HOT_KEYS + number,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    LoadedHere,
    LoadedElsewhere,
    /// An error, the wrong value, or nothing in time.
    Failed,
}

/// One request. Its moments are counted from the start of the load.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) key: Key,
    pub(super) due: Duration,
    pub(super) ended: Duration,
    pub(super) outcome: Outcome,
}

/// A key's id, and the instance that loaded it.
type Value = (u32, u32);

pub(super) struct Fleet(Vec<BoxCloneService<u32, Value, BoxError>>);

impl Fleet {
    /// Each instance has a connection of its own.
    pub(super) async fn connect(redis: RedisBuilder) -> Result<Self, BoxError> {
        let mut instances = Vec::new();
        for instance in 0..INSTANCES {
            let redis = redis.clone().connect().await?;
            eventually("it connects", async || redis.is_connected()).await;
            let limit = RateLimit::per_second(10 * REQUESTS_PER_SECOND).name("requests");
            let cache = Cache::<u32, Value>::builder().name("items").shared(redis.clone());
            let stack = Stack::<u32>::builder()
                .client_limit(limit.shared(redis))
                .cache(cache.build()?.by_key(|id: &u32| *id))
                .build()?;
            let origin = service_fn(move |id| async move {
                sleep(ORIGIN_WORK).await;
                Ok::<_, BoxError>((id, instance))
            });
            instances.push(BoxCloneService::new(stack.layer(origin)));
        }
        Ok(Self(instances))
    }

    /// Sends each request when it is due, however the others fare.
    pub(super) async fn load(self, start: Instant, time: Duration) -> Vec<Sample> {
        let schedule = (0..).map(|number| (number, secs(number.into()) / REQUESTS_PER_SECOND));
        let mut requests = JoinSet::new();
        for (number, due) in schedule.take_while(|(_, due)| *due < time) {
            sleep_until(start + due).await;
            let instance = number % INSTANCES;
            let key = Key::for_round(number / INSTANCES, instance);
            let request = self.0[instance as usize].clone().oneshot(key.id());
            requests.spawn(async move {
                let outcome = match timeout_at(start + due + PATIENCE, request).await {
                    Ok(Ok(value)) if value == (key.id(), instance) => Outcome::LoadedHere,
                    Ok(Ok((id, _))) if id == key.id() => Outcome::LoadedElsewhere,
                    _ => Outcome::Failed,
                };
                Sample { key, due, ended: start.elapsed(), outcome }
            });
        }
        requests.join_all().await
    }
}
