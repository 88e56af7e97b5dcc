//! The cases of a rate limiter.

use std::future::ready;

use seawall::{limit::Plan, prelude::*};
use seawall_testkit::call;
use tokio::time::Instant;
use tower::{BoxError, Service, service_fn};

use super::timing::{Timed, check, median, time_keys};

/// More calls than any one key makes.
const PLENTY: u32 = 1_000_000;

pub(super) fn echo()
-> impl Service<u32, Response = u32, Error = BoxError, Future: Send> + Clone + Send {
    service_fn(|key| ready(Ok(key)))
}

async fn time_acquiring(keys: u32, per_day: u32, is_admitted: bool) -> Timed {
    let limit = RateLimit::per_day(per_day).max_keys(2 * keys as usize).by_key(|key: &u32| *key);
    let limit = limit.build()?.handle();
    time_keys(keys, async |key| limit.key(key).try_acquire(1).is_ok() == is_admitted).await
}

pub(super) async fn admitted(keys: u32) -> Timed {
    time_acquiring(keys, 1_000, true).await
}

pub(super) async fn refused(keys: u32) -> Timed {
    time_acquiring(keys, 1, false).await
}

pub(super) async fn sliding_window(count: u32) -> Timed {
    median(async || {
        let service = RateLimit::per_hour(count).sliding_window().build()?.layer(echo());
        let start = Instant::now();
        for key in 0..count {
            call(&service, key).await?;
        }
        let time = start.elapsed() / count;
        check(call(&service, count).await.is_err()).and(Ok(time))
    })
    .await
}

/// Each key has a plan of its own, without which its second call would be refused.
pub(super) async fn plans(plans: u32) -> Timed {
    let limit = RateLimit::per_day(1).by_key(|key: &u32| *key);
    let service =
        limit.plan_by(|key: &u32| Some(Plan::per_day(PLENTY + key))).build()?.layer(echo());
    time_keys(plans, async |key| call(&service, key).await.is_ok()).await
}
