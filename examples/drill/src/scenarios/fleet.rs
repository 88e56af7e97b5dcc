//! Every instance loads every page for itself. Sharing ends that, but adds a server that can fail.

use std::{ops::Range, time::Duration};

use axum::Router;
use seawall::{ConfigError, prelude::*};

use super::{Scenario, ms};
use crate::{
    deployment::Protection,
    load::{any_item_of, steady},
    origin::Work,
    transport::Transport,
};

const TTL: Duration = ms(1500);
const RUN: Range<Duration> = ms(0)..ms(9000);
/// Longer than the TTL, so that every page expires during it.
const REDIS_OUTAGE: Range<Duration> = ms(3000)..ms(5500);

/// The one scenario that needs a Redis server on PATH.
pub fn scenario() -> Scenario {
    Scenario {
        name: "fleet",
        trouble: "Several instances load the same pages from one origin. Midway, Redis freezes.",
        remedy: "a cache shared through Redis, which goes on locally without it",
        transport: Transport::Axum,
        preload: Vec::new(),
        // Light enough for ordinary caches to cope, or this would only be the stampede again.
        arrivals: steady(RUN, 160, any_item_of(20)),
        origin: |_, _| Work::USUAL,
        ordinary_cache_ttl: Some(TTL),
        protection: Protection::Fleet { instances: 4, redis_outage: REDIS_OUTAGE, layers: protect },
    }
}

fn protect(app: Router, redis: Redis) -> Result<Router, ConfigError> {
    let cache =
        HttpCache::builder().public().name("pages").default_ttl(TTL).shared(redis).build()?;
    Ok(app.layer(cache.http()))
}
