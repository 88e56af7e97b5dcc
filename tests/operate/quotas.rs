use axum::{Router, extract::Path, routing::get};
use http::StatusCode;
use seawall::{Stack, admin::Admin, config::StackConfig, limit::Cost, prelude::*};
use seawall_testkit::{Job, Logs, Origin, call, http::Server, redis::RedisServer, secs, spawn_all};
use serde_json::json;
use tracing::Level;

use crate::config;

const TOKEN: &str = "correct horse battery";
pub(crate) const SETTLED: &str = "[caller]
cors_origins = ['https://app.test']
[client_limit]
rate = '100/d'
key = 'global'
metered = true
refund_if = ['failed']
reset_if = ['declined']";

#[tokio::test]
async fn a_file_says_how_calls_are_settled() {
    let stack = config(SETTLED).build("").await.unwrap();
    let answer = async |Path(status): Path<u16>| {
        Cost::current().add(30);
        StatusCode::from_u16(status).unwrap()
    };
    let server =
        Server::start(Router::new().route("/{status}", get(answer)).layer(stack.http())).await;
    for (path, left) in [("/200", 70), ("/500", 70), ("/404", 100)] {
        server.get(path).await;
        assert_eq!(stack.stack().client_limit().unwrap().remaining(), left, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_what_each_limit_of_a_list_has_spent() {
    let live = config("client_limit.rate = '10/m'").build_plain("api").await.unwrap();
    let stack: Stack<Job> = live.stack().clone();
    let admitted = async |calls| {
        let service = stack.layer(Origin::new());
        spawn_all((0..calls).map(|_| call(&service, Job::OK))).await.iter().flatten().count()
    };
    assert_eq!(admitted(4).await, 4);
    live.apply(&config(
        "client_limit = [{ rate = '10/m', name = '' }, { rate = '8/d', name = 'daily' }]",
    ))
    .unwrap();
    assert_eq!(admitted(20).await, 6);
    tokio::time::sleep(secs(60)).await;
    live.apply(&config(
        "client_limit = [{ rate = '9/d', name = 'daily' }, { rate = '99/m', name = '' }]",
    ))
    .unwrap();
    assert_eq!(admitted(20).await, 3);
}

#[tokio::test(start_paused = true)]
async fn no_change_to_a_list_gives_one_limit_the_counts_of_another() {
    let list = |limits: &[&str]| config(&format!("client_limit = [{}]", limits.join(", ")));
    let (hour, day, all) =
        ("{ rate = '20/h' }", "{ rate = '1000/d' }", "{ rate = '90/h', key = 'global' }");
    let live = list(&[hour, day, all]).build("").await.unwrap();
    let handle = live.stack().client_limit().unwrap();
    let left = |name: &str| handle.limit(name).map(|limit| limit.key("ada").remaining());
    handle.key("ada").try_acquire(15).unwrap();
    tokio::time::sleep(secs(3600)).await;
    handle.key("ada").try_acquire(15).unwrap();

    live.apply(&list(&[all, "{ rate = '9/m' }", day, "{ rate = '100/h' }"])).unwrap();
    assert_eq!(["1m", "1h", "1day"].map(left), [9, 85, 970].map(Some));
    assert_eq!(handle.limit("1h.global").unwrap().remaining(), 75);
    live.apply(&list(&[hour, all])).unwrap();
    assert_eq!(["1m", "1h", "1day"].map(left), [None, Some(5), None]);
    live.apply(&list(&[hour])).unwrap();
    assert_eq!(left("1h"), Some(5));
    live.apply(&config("")).unwrap();
    handle.key("ada").try_acquire(5000).unwrap();
}

fn in_redis(server: &RedisServer) -> String {
    format!("redis = {{ url = '{}', namespace = 'shop' }}", server.unrestricted_url())
}

#[tokio::test]
async fn a_shared_limit_keeps_its_counts_across_restarts_whatever_is_listed_beside_it() {
    let server = RedisServer::start().await;
    let store = in_redis(&server);
    for (limits, name, left) in [
        ("{ rate = '5/d' }", "api.client_limit", 4),
        ("[{ rate = '9/h' }, { rate = '5/d', name = '' }]", "api.client_limit", 3),
        ("[{ rate = '9/h' }]", "1h", 7),
        ("[{ rate = '9/h', key = 'global' }, { rate = '9/h' }]", "1h", 6),
    ] {
        let live = config(&format!("{store}\nclient_limit = {limits}")).build("api").await.unwrap();
        let ada = live.stack().client_limit().unwrap().key("ada");
        ada.acquire(1).await.unwrap();
        assert_eq!(ada.limit(name).unwrap().available().await, Ok(left), "{limits}");
    }
}

#[tokio::test]
async fn a_rate_that_is_lowered_and_put_back_forgives_nothing() {
    let server = RedisServer::start().await;
    for store in ["", &in_redis(&server)] {
        let rate = |rate| config(&format!("{store}\nclient_limit.rate = '{rate}'"));
        let live = rate("50/d").build("api").await.unwrap();
        let ada = || live.stack().client_limit().unwrap().key("ada");
        ada().acquire(41).await.unwrap();
        live.apply(&rate("5/d")).unwrap();
        let wait = ada().acquire(1).await.unwrap_err().retry_after().unwrap();
        assert!((secs(86_000)..=secs(86_400)).contains(&wait), "{store} {wait:?}");
        live.apply(&rate("50/d")).unwrap();
        assert_eq!(ada().available().await, Ok(9), "{store}");
    }
}

#[tokio::test]
async fn a_reload_warns_when_a_limit_takes_anothers_place() {
    let logs = Logs::capture(Level::WARN);
    let live = config("client_limit.rate = '5/d'").build("api").await.unwrap();
    for limits in ["{ rate = '5/d' }", "{ rate = '5/d' }, { rate = '1/s' }", "{ rate = '1/s' }"] {
        live.apply(&config(&format!("client_limit = [{limits}]"))).unwrap();
    }
    let text = logs.text();
    assert!(text.lines().count() == 1 && text.contains("api.client_limit.1day"), "{text}");
}

#[tokio::test]
async fn an_operator_resets_a_key_of_digits_and_a_caller_that_sent_no_key() {
    let redis = RedisServer::start().await;
    for store in ["", &in_redis(&redis)] {
        let text = format!("{store}\nclient_limit = {{ rate = '1/h', key = 'header:x-user' }}");
        let stack = config(&text).build("api").await.unwrap();
        let admin = Admin::builder().watch("api", &stack).token(TOKEN).build().unwrap();
        let app = Router::new().route("/", get(async || ())).layer(stack.http());
        let server = Server::start(app.route_service("/ops", admin)).await;
        for (header, key) in [("x-user", json!(12345)), ("x-other", json!("127.0.0.1"))] {
            let ask = async || server.get("/").header(header, "12345").await.status.as_u16();
            assert_eq!([ask().await, ask().await], [200, 429]);
            let order = server.post("/ops").header("authorization", format!("Bearer {TOKEN}"));
            order.body(json!({ "layer": "api.client_limit", "reset": key }).to_string()).await;
            assert_eq!(ask().await, 200, "{store} {key}");
        }
    }
}

#[tokio::test]
async fn an_operator_resets_the_limit_of_a_list_that_has_no_key() {
    let text = "client_limit = [{ rate = '1/h', key = 'global' }, { rate = '9/h', name = 'user' }]";
    let stack = config(text).build("api").await.unwrap();
    let admin = Admin::builder().watch("api", &stack).token(TOKEN).build().unwrap();
    let server = Server::start(Router::new().route_service("/ops", admin)).await;
    let ada = stack.stack().client_limit().unwrap().key("ada");
    ada.try_acquire(1).unwrap();
    let order = server.post("/ops").header("authorization", format!("Bearer {TOKEN}"));
    let answer = order.body(json!({ "layer": "api.client_limit", "reset": {} }).to_string()).await;
    assert_eq!((answer.status.as_u16(), ada.remaining()), (204, 1));
    assert_eq!(ada.limit("user").unwrap().remaining(), 8);
}

#[tokio::test]
async fn a_list_that_cannot_hold_is_refused_with_the_place_of_its_fault() {
    for (text, expected) in [
        ("client_limit = []", "1 to 16 limits"),
        ("client_limit = [{}, { rate = 'often' }]", "client_limit[1].rate"),
        (
            "client_limit = [{ name = 'a' }, { name = 'a' }]",
            "client_limit.a.name`: two limits have it",
        ),
        ("client_limit = [{}, { key = 'header:x-user' }]", "give one of them a name"),
        ("client_limit = [{ name = 'é' }]", "printable ASCII"),
        ("client_limit.refund_if = ['5xx']", r#"expected one of "served""#),
        ("breaker = [{}, {}]", "expected a table"),
        ("caller.cors_origins = ['app.test']", "caller.cors_origins"),
    ] {
        let error = match toml::from_str::<StackConfig>(text) {
            Ok(config) => config.build("api").await.unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[tokio::test]
async fn an_operator_resets_a_header_or_an_address_in_one_limit_or_in_all() {
    let text = "
        caller = { trusted_proxies = ['127.0.0.1'], cors_origins = ['*'] }
        [[client_limit]]
        rate = '1/h'
        key = 'header:x-user'
        [[client_limit]]
        name = 'address'
        rate = '1/h'";
    let stack = config(text).build("api").await.unwrap();
    let admin = Admin::builder().watch("api", &stack).token(TOKEN).build().unwrap();
    let layers = Vec::from_iter(admin.snapshot().as_object().unwrap().keys().cloned());
    assert_eq!(layers, ["api.client_limit.1h", "api.client_limit.address", "api.timeout"]);
    let app = Router::new().route("/", get(async || ())).layer(stack.http());
    let server = Server::start(app.route_service("/ops", admin)).await;
    let ask = || {
        server.get("/").headers(&[
            ("x-user", "ada"),
            ("x-forwarded-for", "192.0.2.1"),
            ("origin", "https://app.test"),
        ])
    };
    let reset = async |layer: &str, key| {
        let order = server.post("/ops").header("authorization", format!("Bearer {TOKEN}"));
        order.body(json!({ "layer": layer, "reset": key }).to_string()).await.status
    };

    assert_eq!(ask().await.status, 200);
    assert_eq!(reset("api.client_limit", json!("ada")).await, 204);
    let refused = ask().await;
    assert_eq!(
        (refused.status.as_u16(), refused.header("access-control-allow-origin")),
        (429, "*")
    );
    assert_eq!(reset("api.client_limit.address", json!("192.0.2.1")).await, 204);
    assert_eq!(ask().await.status, 200);
    assert_eq!(reset("api.client_limit", json!("ada")).await, 204);
    assert_eq!(reset("api.client_limit", json!("192.0.2.1")).await, 204);
    assert_eq!(ask().await.status, 200);
    assert_eq!(reset("api.client_limit", json!({})).await, 400);
}
