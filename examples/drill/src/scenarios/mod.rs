//! The scenarios. To add one, write a file like these and name it in [`all`].

mod avalanche;
mod fleet;
mod outage;
mod penetration;
mod replicas;
mod slow;
mod spike;
mod stampede;

use std::time::Duration;

pub use self::fleet::scenario as fleet;
use crate::{
    deployment::Protection,
    load::{Arrival, Query},
    origin::Script,
    transport::Transport,
};

/// Every scenario that needs no Redis, in the order in which they run.
pub fn all() -> Vec<Scenario> {
    vec![
        stampede::scenario(),
        spike::scenario(),
        outage::scenario(),
        slow::scenario(),
        avalanche::scenario(),
        penetration::scenario(),
        replicas::scenario(),
    ]
}

/// A kind of trouble, and the layers that meet it.
#[derive(Debug)]
pub struct Scenario {
    /// Its name on the command line and in the table.
    pub name: &'static str,
    /// What goes wrong, in a line.
    pub trouble: &'static str,
    /// What [`protection`](Self::protection) adds, in a line.
    pub remedy: &'static str,
    pub transport: Transport,
    /// Asked of each instance before the run starts, to fill the cache on either side.
    pub preload: Vec<Query>,
    pub arrivals: Vec<Arrival>,
    pub origin: Script,
    /// For the side without seawall. To be fair, set it to the TTL of any cache of seawall's.
    pub ordinary_cache_ttl: Option<Duration>,
    pub protection: Protection,
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
