//! More calls come than the origin can take. In an endless queue, nearly all wait too long.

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

const SPIKE_START: Duration = ms(500);
const SPIKE_END: Duration = ms(2500);

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "spike",
        trouble: "Traffic jumps to three times what the origin can take. None is cacheable.",
        remedy: "Stack::server(), which finds what the origin can take and refuses the rest",
        transport: Transport::Tonic,
        preload: Vec::new(),
        arrivals: [
            steady(ms(0)..SPIKE_START, 50, Query::Item),
            steady(SPIKE_START..SPIKE_END, 300, Query::Item),
            steady(SPIKE_END..ms(3500), 50, Query::Item),
        ]
        .concat(),
        origin: |_, _| Work::USUAL,
        ordinary_cache_ttl: None,
        protection: Protection::Layers(protect),
    }
}

fn protect(app: Router) -> Result<Router, ConfigError> {
    Ok(app.layer(Stack::server().build()?.http()))
}
