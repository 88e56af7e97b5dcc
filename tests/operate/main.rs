//! Config files, live changes, metrics and the admin service, and a simulation that uses them.

mod admin;
mod chaos;
mod config;
mod live;
mod metrics;
mod quotas;
mod routes;
mod simulation;
mod traces;

use seawall::config::StackConfig;

fn config(text: &str) -> StackConfig {
    toml::from_str(text).unwrap()
}
