//! The scenarios. To add one, write a file like these and name it in [`all`].

mod avalanche;
mod outage;
mod slow;
mod spike;
mod stampede;

use std::time::Duration;

use axum::Router;
use seawall::ConfigError;

use crate::{
    load::{Arrival, Query},
    origin::Script,
    transport::Transport,
};

/// Every scenario, in the order in which they run.
pub fn all() -> Vec<Scenario> {
    vec![
        stampede::scenario(),
        spike::scenario(),
        outage::scenario(),
        slow::scenario(),
        avalanche::scenario(),
    ]
}

/// A kind of trouble, and the layers that meet it.
#[derive(Debug)]
pub struct Scenario {
    /// Its name on the command line and in the table.
    pub name: &'static str,
    /// What goes wrong, in a line.
    pub trouble: &'static str,
    /// What [`protect`](Self::protect) adds, in a line.
    pub remedy: &'static str,
    pub transport: Transport,
    /// Asked before the run starts, to fill the cache on either side.
    pub preload: Vec<Query>,
    pub arrivals: Vec<Arrival>,
    pub origin: Script,
    /// For the side without seawall. To be fair, set it to the TTL of any cache in `protect`.
    pub ordinary_cache_ttl: Option<Duration>,
    /// Puts seawall in front of the app.
    pub protect: fn(Router) -> Result<Router, ConfigError>,
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
