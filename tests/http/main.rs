//! The layers on axum and hyper, over real sockets wherever time need not be paused.

mod audience;
mod balance;
mod blame;
mod bodies;
mod cache;
mod compose;
mod conditions;
mod context;
mod fallback;
mod freshness;
mod guards;
mod limit;
mod neighbours;
mod pool;
mod protection;
mod retry;
mod revalidation;
mod routes;
mod scripted;
mod sharing;
mod site;
mod stale;
mod throttle;
mod uploads;
mod variants;
mod writes;
