//! One of three replicas dies. Here seawall is in the client, and the servers are the same.
//!
//! Both sides take the replicas in turn, so the whole difference is ejection and retry.

use std::time::Duration;

use seawall::{ConfigError, prelude::*};

use super::{Scenario, ms};
use crate::{
    deployment::Protection,
    load::{Query, steady},
    origin::Work,
    transport::{Sender, Transport, sender},
};

const DEATH: Duration = ms(820);

pub(super) fn scenario() -> Scenario {
    Scenario {
        name: "replicas",
        trouble: "A client calls three replicas in turn. One dies, and its connections close.",
        remedy: "in the client, a balancer that ejects it, and a retry on another replica",
        transport: Transport::Axum,
        preload: Vec::new(),
        // Light enough for the origin to cope, so that only the death costs answers.
        arrivals: steady(ms(0)..ms(2400), 60, Query::Item),
        origin: |_, _| Work::USUAL,
        ordinary_cache_ttl: None,
        protection: Protection::Client { replicas: 3, one_dies_at: DEATH, sender: protect },
    }
}

fn protect(urls: &[String]) -> Result<Sender, ConfigError> {
    let balancer = Balancer::round_robin().over_urls(urls)?;
    let stack = Stack::builder().retry(Retry::builder()).build()?;
    Ok(sender(stack.http().layer(balancer.http().service())))
}
