//! The shared limiter's rate, beside the most that one connection gets from the same script.
//!
//! - 64 tasks on a multi-thread runtime each make one call after another, through one limiter with
//!   one bucket, whose limit is too high to reach.
//! - `redis-benchmark` sends the very command that the server saw the limiter send, 64 at a time.
//! - The sides take turns, and a figure is the median of a side's runs, after one to warm up.
//! - A run fails the benchmark unless Redis ran the script and charged the bucket once for each
//!   call, and the limiter met no error.

use std::{future::ready, io::ErrorKind, time::Duration};

use seawall::prelude::*;
use seawall_testkit::{
    eventually,
    redis::{RedisServer, settings},
    secs, spawn_all,
};
use tokio::{
    process::Command,
    time::{Instant, timeout},
};
use tower::{BoxError, Service, service_fn};

use super::{
    median,
    server::{charging_exactly, script_call_during},
};

pub(super) const CALLERS: u32 = 64;
const LIMIT_PER_SECOND: u32 = 1_000_000_000;
const LONGEST_RUN: Duration = secs(60);

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) rounds: usize,
    /// For each caller, in each run.
    pub(super) calls_each: u32,
}

/// Decisions a second.
#[derive(Clone, Copy, Debug)]
pub(super) struct Figures {
    pub(super) seawall: u64,
    pub(super) redis_benchmark: u64,
}

pub(super) async fn measure(schedule: Schedule) -> Result<Figures, BoxError> {
    let server = RedisServer::start().await;
    let redis = settings(&server.url()).connect().await?;
    eventually("it connects", async || redis.is_connected()).await;
    let limit = RateLimit::per_second(LIMIT_PER_SECOND).name("bench").shared(redis.clone());
    let limit = limit.build()?;

    // The first call also loads the script.
    call_in_turn(limit.clone(), 1).await?;
    let command = script_call_during(&server, call_in_turn(limit.clone(), 1)).await?;

    let calls = CALLERS * schedule.calls_each;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..=schedule.rounds {
        let rate = charging_exactly(&server, calls, seawall(&limit, schedule.calls_each)).await;
        if redis.errors() > 0 {
            return Err(format!("{} commands to Redis failed", redis.errors()).into());
        }
        ours.push(rate?);
        let run = redis_benchmark(&server, &command, calls);
        theirs.push(charging_exactly(&server, calls, run).await?);
    }
    let once_warm = |rates: Vec<u64>| median(rates.into_iter().skip(1)).ok_or("no rounds");
    Ok(Figures { seawall: once_warm(ours)?, redis_benchmark: once_warm(theirs)? })
}

async fn seawall(limit: &RateLimit, calls_each: u32) -> Result<u64, BoxError> {
    let start = Instant::now();
    let callers = spawn_all((0..CALLERS).map(|_| call_in_turn(limit.clone(), calls_each)));
    timeout(LONGEST_RUN, callers).await?.into_iter().collect::<Result<(), _>>()?;
    Ok((f64::from(CALLERS * calls_each) / start.elapsed().as_secs_f64()) as u64)
}

/// A refusal is an error.
pub(super) async fn call_in_turn(limit: RateLimit, calls: u32) -> Result<(), BoxError> {
    let mut service = limit.layer(service_fn(|()| ready(Ok::<_, BoxError>(()))));
    for _ in 0..calls {
        service.ready().await?.call(()).await?;
    }
    Ok(())
}

async fn redis_benchmark(
    server: &RedisServer,
    command: &[String],
    calls: u32,
) -> Result<u64, BoxError> {
    let flags = format!("-h 127.0.0.1 -p {} -P {CALLERS} -c 1 -n {calls} --csv", server.port);
    let run = async |program| {
        let mut program = Command::new(program);
        program.args(flags.split(' ')).args(command).kill_on_drop(true);
        timeout(LONGEST_RUN, program.output()).await?
    };
    let output = match run("redis-benchmark").await {
        Err(error) if error.kind() == ErrorKind::NotFound => run("valkey-benchmark").await,
        output => output,
    };
    let output = output.map_err(|error| format!("could not run redis-benchmark: {error}"))?;
    rate_in(&String::from_utf8_lossy(&output.stdout)).ok_or_else(|| {
        format!("redis-benchmark gave no rate: {}", String::from_utf8_lossy(&output.stderr)).into()
    })
}

/// The last line is `"COMMAND","RATE",…`.
fn rate_in(csv: &str) -> Option<u64> {
    let rate: f64 = csv.lines().last()?.split("\",\"").nth(1)?.parse().ok()?;
    Some(rate as u64)
}
