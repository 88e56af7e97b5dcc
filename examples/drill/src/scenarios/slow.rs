//! One method's dependency turns slow, and its calls take the workers that another needs.
//!
//! With no limits every call is slow, though most just make it. With them, items stay fast, and
//! reviews take turns at half of the workers until one attempt finds the trouble over. Both sides answer
//! nearly all that can be: a review that is due over a second before the trouble ends is lost anyway.
//!
//! The preset's own limit does not suit this, for reviews that hang would take all its permits.

use std::{ops::Range, time::Duration};

use axum::Router;
use seawall::{ConfigError, prelude::*};

use super::{Scenario, ms};
use crate::{
    deployment::Protection,
    load::{Query, steady},
    origin::{WORKERS, Work},
    transport::Transport,
};

const RUN: Range<Duration> = ms(0)..ms(3200);
const SLOWDOWN: Range<Duration> = ms(400)..ms(2400);

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "slow",
        trouble: "Reviews hang for a while, and hold the workers that items need too.",
        remedy: "a bulkhead for each method, and a timeout with retries",
        transport: Transport::Tonic,
        preload: Vec::new(),
        arrivals: [steady(RUN, 40, Query::Item), steady(RUN, 20, Query::Reviews)].concat(),
        origin: |now, query| match query {
            Query::Reviews(_) if SLOWDOWN.contains(&now) => Work::AnswerAfter(ms(5000)),
            _ => Work::USUAL,
        },
        ordinary_cache_ttl: None,
        protection: Protection::Layers(protect),
    }
}

fn protect(app: Router) -> Result<Router, ConfigError> {
    let bulkhead = Bulkhead::max_concurrent(WORKERS / 2).by_route().queue(32).max_wait(ms(1000));
    let stack =
        Stack::server().retry(Retry::builder()).bulkhead(bulkhead).timeout(ms(200)).build()?;
    Ok(app.layer(stack.http().read_only_methods(["/shop.Shop/*"])))
}
