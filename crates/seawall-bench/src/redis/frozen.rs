//! Redis frozen under load.
//!
//! - The instances have default settings. Every request passes a shared limiter and then a shared
//!   cache, and two in three are for a key that the instance has never seen.
//! - The server is stopped with `SIGSTOP`, so its sockets stay open and nothing answers.
//! - Latency runs from when a request was due, over all that were under way during the freeze.
//!   Failures are counted over the whole run.
//! - Sharing has resumed when a request that was due after the thaw, for a key new to its instance,
//!   gets a value that another instance loaded.

use std::{ops::Range, time::Duration};

use seawall_testkit::redis::{RedisServer, settings};
use tokio::time::{Instant, sleep, sleep_until};
use tower::BoxError;

use super::{
    fleet::{Fleet, Key, Outcome, Sample},
    median,
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) before: Duration,
    pub(super) frozen: Duration,
    pub(super) after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Figures {
    pub(super) frozen_for: Duration,
    pub(super) requests: usize,
    pub(super) failed: usize,
    /// The share of requests for a key that was new to their instance.
    pub(super) cold_share: f64,
    pub(super) median: Duration,
    pub(super) worst: Duration,
    /// None if it had not resumed when the load ended.
    pub(super) sharing_after: Option<Duration>,
}

pub(super) async fn measure(
    schedule: Schedule,
    deadline: Option<Duration>,
) -> Result<Figures, BoxError> {
    let server = RedisServer::start().await;
    let redis =
        deadline.into_iter().fold(settings(&server.url()), |it, time| it.command_timeout(time));
    let fleet = Fleet::connect(redis).await?;

    let Schedule { before, frozen, after } = schedule;
    let start = Instant::now();
    let load = tokio::spawn(fleet.load(start, before + frozen + after));
    sleep_until(start + before).await;
    // Both moments are read before the signal, so neither the worst case nor recovery is flattered.
    let froze = start.elapsed();
    server.freeze();
    sleep(frozen).await;
    let thawed = start.elapsed();
    server.thaw();
    Figures::of(&load.await?, froze..thawed)
}

impl Figures {
    pub(super) fn of(samples: &[Sample], freeze: Range<Duration>) -> Result<Self, BoxError> {
        let cold = samples.iter().filter(|it| matches!(it.key, Key::Cold(_)));
        // A hot key's value may have come from Redis long ago, so it proves nothing.
        let shared = cold.clone().filter(|it| it.outcome == Outcome::LoadedElsewhere);
        if !shared.clone().any(|it| it.ended < freeze.start) {
            return Err("the instances shared nothing before the freeze".into());
        }
        let resumed = shared.filter(|it| it.due >= freeze.end).map(|it| it.ended).min();

        let caught = samples.iter().filter(|it| it.due < freeze.end && it.ended > freeze.start);
        let latencies = caught.map(|it| it.ended - it.due);
        let (median, worst) =
            median(latencies.clone()).zip(latencies.max()).ok_or("no request met the freeze")?;
        Ok(Self {
            frozen_for: freeze.end - freeze.start,
            requests: samples.len(),
            failed: samples.iter().filter(|it| it.outcome == Outcome::Failed).count(),
            cold_share: cold.count() as f64 / samples.len() as f64,
            median,
            worst,
            sharing_after: resumed.map(|moment| moment - freeze.end),
        })
    }
}
