//! A hot key is missing, and every caller that misses it goes to the origin.

use std::time::Duration;

use axum::Router;
use seawall::{ConfigError, prelude::*};

use super::{Scenario, ms};
use crate::{
    deployment::Protection,
    load::{Query, steady},
    origin::Work,
    transport::Transport,
};

const TTL: Duration = Duration::from_secs(30);

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "stampede",
        trouble: "A crowd asks for one costly page that is not in the cache yet.",
        remedy: "a cache that loads each missing page once",
        transport: Transport::Axum,
        preload: Vec::new(),
        arrivals: steady(ms(0)..ms(500), 600, |_| Query::Item(1)),
        origin: |_, _| Work::AnswerAfter(ms(300)),
        ordinary_cache_ttl: Some(TTL),
        protection: Protection::Layers(protect),
    }
}

fn protect(app: Router) -> Result<Router, ConfigError> {
    let cache = HttpCache::builder().public().default_ttl(TTL).build()?;
    Ok(app.layer(cache.http()))
}
