use axum::{Router, routing::get};
use seawall::{
    admin::{Admin, AdminBuilder},
    prelude::*,
};
use seawall_testkit::{
    Calls,
    http::{Answer, Server},
};
use serde_json::{Value, json};

use crate::config;

const TOKEN: &str = "correct horse battery";

async fn site(admin: AdminBuilder) -> Server {
    let settings = "cache = { audience = 'public', default_ttl = '1h' }\nclient_limit.key = 'header:x-user'\n[breaker]\n[bulkhead]";
    let (stack, calls) = (config(settings).build("api").await.unwrap(), Calls::default());
    let item = get(async move || ([("cache-tag", "items")], calls.enter().number.to_string()));
    let app = Router::new().route("/{item}", item).layer(stack.http());
    Server::start(app.route_service("/ops/seawall", admin.watch("api", &stack).build().unwrap()))
        .await
}

async fn order(server: &Server, token: &str, command: Value) -> Answer {
    let ask = server.post("/ops/seawall").header("authorization", format!("Bearer {token}"));
    ask.body(command.to_string()).send().await
}

#[tokio::test]
async fn the_snapshot_has_every_layer_and_no_key_or_secret() {
    let server = site(Admin::builder().token(TOKEN)).await;
    for _ in 0..4 {
        server.get("/private-path").header("x-user", "private-user").send().await;
    }
    let answer = server.get("/ops/seawall").send().await;
    let snapshot: Value = serde_json::from_str(&answer.text).unwrap();
    assert_eq!(
        snapshot.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["api.breaker", "api.bulkhead", "api.cache", "api.client_limit", "api.timeout"]
    );
    assert_eq!(snapshot["api.cache"]["hit_rate"], 0.75);
    assert_eq!(snapshot["api.breaker"]["state"], "closed");
    assert_eq!(answer.header("content-type"), "application/json");
    assert!(!answer.text.contains("private") && !answer.text.contains(TOKEN));
}

#[tokio::test]
async fn commands_need_a_token_to_be_set_and_sent() {
    let open = json!({ "layer": "api.breaker", "force": "open" });
    let without = site(Admin::builder()).await;
    assert_eq!(order(&without, "", open.clone()).await.status, 403);
    let with = site(Admin::builder().token(TOKEN)).await;
    for wrong in ["", "correct horse", "correct horse battery!"] {
        assert_eq!(order(&with, wrong, open.clone()).await.status, 401);
    }
    assert_eq!(with.post("/ops/seawall").body(open.to_string()).send().await.status, 401);
    for server in [without, with] {
        assert_eq!(server.get("/a").send().await.status, 200);
    }
    assert_eq!(Admin::builder().token("short").build().unwrap_err().setting(), "token");
}

#[tokio::test]
async fn an_operator_forces_a_breaker_and_invalidates_urls_tags_and_typed_keys() {
    let typed = Cache::<u32, u32>::builder().build().unwrap();
    let server = site(Admin::builder().token(TOKEN).watch("prices", &typed)).await;
    let obeys = async |command| assert_eq!(order(&server, TOKEN, command).await.status, 204);
    let both = async || (server.get("/a").send().await.text, server.get("/b").send().await.text);

    obeys(json!({ "layer": "api.breaker", "force": "open" })).await;
    assert_eq!(server.get("/a").send().await.status, 503);
    obeys(json!({ "layer": "api.breaker", "force": "auto" })).await;
    assert_eq!(both().await, ("1".into(), "2".into()));
    obeys(json!({ "layer": "api.cache", "invalidate": "/b" })).await;
    assert_eq!(both().await, ("1".into(), "3".into()));
    obeys(json!({ "layer": "api.cache", "invalidate_tag": "items" })).await;
    assert_eq!(both().await, ("4".into(), "5".into()));
    typed.set(7, 70).await.unwrap();
    obeys(json!({ "layer": "prices", "invalidate": 7 })).await;
    assert_eq!(typed.peek(7), None);

    for (command, status) in [
        (json!({ "layer": "nothing", "force": "open" }), 404),
        (json!({ "layer": "api.cache", "force": "open" }), 400),
        (json!({ "layer": "api.cache", "invalidate": "items/7" }), 400),
        (json!({ "layer": "prices", "invalidate": "seven" }), 400),
        (json!({ "layer": "api.cache", "invalidate": "x".repeat(20_000) }), 413),
    ] {
        assert_eq!(order(&server, TOKEN, command).await.status, status);
    }
}

#[tokio::test]
async fn a_coalescer_and_a_hedge_are_shown_by_their_own_names() {
    let stack = config("coalesce.audience = 'public'\n[hedge]").build("").await.unwrap();
    let snapshot = Admin::builder().watch("", &stack).build().unwrap().snapshot();
    let names: Vec<_> = snapshot.as_object().unwrap().keys().collect();
    assert_eq!(names, ["coalesce", "hedge", "timeout"]);
}
