//! The layers on axum and hyper, over real sockets wherever time need not be paused.

mod balance;
mod bodies;
mod cache;
mod compose;
mod fallback;
mod guards;
mod limit;
mod pool;
mod retry;
mod sharing;
mod site;
mod stale;
mod uploads;
