//! Config files, live changes, metrics and the admin service.

mod admin;
mod config;
mod live;
mod metrics;

use seawall::config::StackConfig;

fn config(text: &str) -> StackConfig {
    toml::from_str(text).unwrap()
}
