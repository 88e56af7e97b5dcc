//! The layers on plain services, on paused time.

mod adaptive;
mod balance;
mod batch;
mod breaker;
mod bulkhead;
mod cache;
mod coalesce;
mod contract;
mod extend;
mod fallback;
mod filter;
mod harm;
mod hedge;
mod limit;
mod loaders;
mod pool;
mod quotas;
mod refusals;
mod resilience;
mod retry;
mod rules;
mod run;
mod settings;
mod shapes;
mod stack;
mod timeout;
