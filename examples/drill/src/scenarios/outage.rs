//! The origin fails every call for a while, and then recovers.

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

const TTL: Duration = ms(500);
const OUTAGE: Range<Duration> = ms(800)..ms(2400);

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "outage",
        trouble: "The origin fails every call for a while, and then recovers.",
        remedy: "a breaker, and a cache that serves stale pages on error",
        transport: Transport::Axum,
        preload: Vec::new(),
        arrivals: steady(ms(0)..ms(3800), 100, any_item_of(40)),
        origin: |now, _| if OUTAGE.contains(&now) { Work::FailAfter(ms(20)) } else { Work::USUAL },
        ordinary_cache_ttl: Some(TTL),
        protection: Protection::Layers(protect),
    }
}

fn protect(app: Router) -> Result<Router, ConfigError> {
    let stack = Stack::builder()
        .cache(
            HttpCache::builder().public().default_ttl(TTL).stale_if_error(Duration::from_secs(60)),
        )
        .breaker(Breaker::builder().open_for(ms(250)).max_open_for(ms(500)))
        .build()?;
    Ok(app.layer(stack.http()))
}
