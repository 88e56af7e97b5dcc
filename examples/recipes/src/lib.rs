//! The code of `docs/recipes.md`. Each recipe is one whole file, and a test checks that the manual
//! has the same text.

pub mod axum_api;
pub mod database;
pub mod pool;
pub mod reqwest_client;
pub mod tonic_client;
pub mod tonic_server;

pub mod proto {
    tonic::include_proto!("items");
}
