//! Pages that were stored together expire together, just when the origin is struggling.

use std::{ops::Range, time::Duration};

use axum::Router;
use seawall::{ConfigError, prelude::*};

use super::{Scenario, ms};
use crate::{
    deployment::Protection,
    load::{Query, any_item_of, steady},
    origin::{WORKERS, Work},
    transport::Transport,
};

const ITEMS: u32 = 150;
const TTL: Duration = ms(1500);
const STALE: Duration = Duration::from_secs(60);
const STRUGGLE: Range<Duration> = ms(1000)..ms(3000);

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "avalanche",
        trouble: "Pages stored together expire together, while the origin is slow.",
        remedy: "TTL jitter, and stale pages while a few refreshes run",
        transport: Transport::Axum,
        preload: (0..ITEMS).map(Query::Item).collect(),
        arrivals: steady(ms(0)..ms(3500), 200, any_item_of(ITEMS)),
        origin: |now, _| {
            if STRUGGLE.contains(&now) { Work::AnswerAfter(ms(160)) } else { Work::USUAL }
        },
        ordinary_cache_ttl: Some(TTL),
        protection: Protection::Layers(protect),
    }
}

fn protect(app: Router) -> Result<Router, ConfigError> {
    let cache = HttpCache::builder()
        .public()
        .default_ttl(TTL)
        .jitter(0.3)
        .stale_while_revalidate(STALE)
        .stale_if_error(STALE)
        .max_refreshes(WORKERS as u32)
        .build()?;
    Ok(app.layer(cache.http()))
}
