//! One method's dependency turns slow, and its calls take the workers that another needs.
//!
//! Every call is slow, though most just make it: only a review that is due over a second before the
//! trouble ends is lost. It looks like an overload, but a limit would starve the items, so none must be set.

use std::{ops::Range, time::Duration};

use axum::Router;
use seawall::{ConfigError, prelude::*};

use super::{Scenario, ms};
use crate::{
    deployment::Protection,
    load::{Query, steady},
    origin::Work,
    transport::Transport,
};

const RUN: Range<Duration> = ms(0)..ms(3200);
const SLOWDOWN: Range<Duration> = ms(400)..ms(2400);

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "slow",
        trouble: "Reviews hang for a while, and hold the workers that items need too.",
        remedy: "Stack::server(), which must do no harm",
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
    Ok(app.layer(Stack::server().build()?.http()))
}
