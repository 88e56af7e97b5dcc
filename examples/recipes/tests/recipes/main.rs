//! Runs each recipe, and checks that the manual shows the code that ran.

mod database;
mod grpc;
mod http;
mod paused_time;

fn rust_blocks(page: &str) -> Vec<&str> {
    let blocks = page.split("```rust\n").skip(1);
    blocks.map(|rest| rest.split_once("```").expect("the block is closed").0).collect()
}

#[test]
fn the_manual_shows_the_code_that_is_tested() {
    let recipes = [
        include_str!("../../src/axum_api.rs"),
        include_str!("../../src/tonic_server.rs"),
        include_str!("../../src/tonic_client.rs"),
        include_str!("../../src/reqwest_client.rs"),
        include_str!("../../src/database.rs"),
    ];
    assert_eq!(rust_blocks(include_str!("../../../../docs/recipes.md")), recipes);

    let testing = rust_blocks(include_str!("../../../../docs/testing.md"));
    assert_eq!(testing.last(), Some(&include_str!("paused_time.rs")));
}
