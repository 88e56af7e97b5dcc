//! Calls come for ids that exist nowhere. Few come twice, so no cache can absorb them.

use std::{ops::Range, time::Duration};

use axum::Router;
use seawall::{http::Parts, prelude::*};
use tower::BoxError;

use super::{Scenario, ms};
use crate::{
    deployment::Protection,
    load::{CATALOG, any_id_in, any_item_of, steady},
    origin::Work,
    transport::Transport,
};

const TTL: Duration = Duration::from_secs(30);
const RUN: Range<Duration> = ms(0)..ms(3000);
const FLOOD: Range<Duration> = ms(400)..ms(2400);
/// Deleted since the filter was loaded, so it admits them and the cache must remember their 404s.
const DELETED: Range<u32> = CATALOG.end..CATALOG.end + 5;
const NEVER_EXISTED: Range<u32> = DELETED.end..u32::MAX;

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "penetration",
        trouble: "Calls for made-up and deleted ids pour in among those for real items.",
        remedy: "a key filter for ids that never existed, and cached 404s for the rest",
        transport: Transport::Axum,
        preload: Vec::new(),
        arrivals: [
            steady(RUN, 60, any_item_of(200)),
            steady(RUN, 20, any_id_in(DELETED)),
            steady(FLOOD, 250, any_id_in(NEVER_EXISTED)),
        ]
        .concat(),
        origin: |_, _| Work::USUAL,
        ordinary_cache_ttl: Some(TTL),
        protection: Protection::LoadedLayers(|app| Box::pin(protect(app))),
    }
}

async fn protect(app: Router) -> Result<Router, BoxError> {
    let known = CATALOG.chain(DELETED);
    let items = KeyFilter::with_capacity(known.clone().count() as u64).build()?;
    let mut rebuild = items.rebuild().await?;
    rebuild.extend(known);
    rebuild.finish().await?;

    let id = |head: &Parts| head.uri.path().strip_prefix("/items/")?.parse::<u32>().ok();
    let stack = Stack::builder()
        .key_filter(items.by_optional_key(id))
        .cache(HttpCache::builder().public().default_ttl(TTL).negative_ttl(TTL))
        .build()?;
    Ok(app.layer(stack.http()))
}
