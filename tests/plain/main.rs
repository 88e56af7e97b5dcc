//! The layers on plain services, on paused time.

mod breaker;
mod bulkhead;
mod cache;
mod coalesce;
mod contract;
mod fallback;
mod filter;
mod limit;
mod resilience;
mod settings;
mod stack;
mod timeout;
