//! `get_many_or_load` of 100 keys that are in Redis and not in the local tier, beside one `MGET`.

use std::{io, iter::zip, time::Duration};

use seawall::{
    prelude::*,
    redis::fred::{
        prelude::{Builder, Client, ClientLike, Config},
        types::{ClusterHash, CustomCommand},
    },
};
use tower::BoxError;

use super::{CLIENT_ROUNDS, Setup, ensure, runtime, start_redis, time_calls};
use crate::peers::{
    cores,
    turns::{self, Figures},
};

const BATCHES: u32 = 20;
const BATCH_SIZE: u32 = 100;
const VALUE_SIZE: usize = 100;
/// Longer than the case takes.
const TTL: Duration = Duration::from_hours(1);

enum Side {
    Seawall(Redis),
    Peer(Client),
}

pub(crate) fn measure(setup: &Setup) -> Result<Figures, BoxError> {
    let server = start_redis()?;
    let batch = |first| (first..first + BATCH_SIZE).map(|id| format!("customer:{id}")).collect();
    let batches: Vec<Vec<_>> = (0..BATCHES).map(|number| batch(number * BATCH_SIZE)).collect();
    cores::run(cores::TIMED, || {
        let runtime = runtime()?;
        let redis = runtime.block_on(server.connect());
        let client = Builder::from_config(Config::from_url(&server.unrestricted_url())?)
            .with_connection_config(|config| config.tcp.nodelay = Some(true))
            .build()?;
        runtime.block_on(client.init())?;
        runtime.block_on(fill(&redis, &client, &batches))?;

        let sides = [Side::Seawall(redis), Side::Peer(client)];
        turns::take(setup.rounds.unwrap_or(CLIENT_ROUNDS), sides, |side| match side {
            Side::Seawall(redis) => runtime.block_on(get_many(redis, &batches)),
            Side::Peer(client) => runtime.block_on(mget(client, &batches)),
        })
    })
}

async fn fill(redis: &Redis, client: &Client, batches: &[Vec<String>]) -> Result<(), BoxError> {
    let cache = cache(redis)?;
    let row = |key: String| (key.clone(), format!("{key:<VALUE_SIZE$}"));
    for keys in batches {
        let load = move |keys: Vec<_>| async move { io::Result::Ok(keys.into_iter().map(row)) };
        cache.get_many_or_load(keys.clone(), load).await?;
        let pairs = keys.iter().cloned().map(row).flat_map(<[_; 2]>::from).collect();
        client.custom::<(), _>(command("MSET"), pairs).await?;
    }
    // The cache writes in the background, but before anything that is sent later.
    seawall_testkit::settle().await;
    Ok(())
}

async fn get_many(redis: &Redis, batches: &[Vec<String>]) -> Result<f64, BoxError> {
    // A new cache has nothing in its local tier.
    let cache = cache(redis)?;
    let load = async |_| Err::<Vec<_>, _>(io::Error::other("a key was not in Redis"));
    let time = time_calls(BATCHES, async |number| {
        let keys = &batches[number as usize];
        let found = cache.get_many_or_load(keys.clone(), load).await?;
        check(keys, found.iter().map(|value| value.as_deref()))
    });
    let time = time.await?;
    let all = u64::from(BATCHES * BATCH_SIZE);
    ensure(cache.stats().shared_hits == all, "a key was not read from Redis")?;
    Ok(time)
}

async fn mget(client: &Client, batches: &[Vec<String>]) -> Result<f64, BoxError> {
    time_calls(BATCHES, async |number| {
        let keys = &batches[number as usize];
        let found: Vec<Option<String>> = client.custom(command("MGET"), keys.clone()).await?;
        check(keys, found.iter().map(Option::as_deref))
    })
    .await
}

fn cache(redis: &Redis) -> Result<Cache<String, Option<String>>, BoxError> {
    Ok(Cache::builder().name("customers").default_ttl(TTL).shared(redis.clone()).build()?)
}

fn command(name: &'static str) -> CustomCommand {
    CustomCommand::new_static(name, ClusterHash::FirstKey, false)
}

fn check<'a>(
    keys: &[String],
    values: impl Iterator<Item = Option<&'a str>>,
) -> Result<(), BoxError> {
    let right = zip(keys, values).filter(|(key, value)| value.is_some_and(|v| v.starts_with(*key)));
    ensure(right.count() == keys.len(), "a value was wrong")
}
