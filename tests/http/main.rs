//! The layers on axum and hyper, over real sockets wherever time need not be paused.

mod balance;
mod bodies;
mod cache;
mod compose;
mod conditions;
mod fallback;
mod freshness;
mod guards;
mod limit;
mod neighbours;
mod pool;
mod retry;
mod revalidation;
mod scripted;
mod sharing;
mod site;
mod stale;
mod uploads;
mod variants;
