//! Config files, live changes, metrics and the admin service, and a simulation that uses them.

mod admin;
mod config;
mod live;
mod metrics;
mod quotas;
mod routes;
mod simulation;

use seawall::config::StackConfig;

fn config(text: &str) -> StackConfig {
    toml::from_str(text).unwrap()
}
