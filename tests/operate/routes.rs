//! Routes, named keys and replaced policies, from a config.

use std::net::SocketAddr;

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, Request},
};
use futures_util::future::join_all;
use http::request::Parts;
use seawall::{
    admin::Admin,
    config::{LiveStack, StackConfig},
};
use seawall_testkit::{Calls, call, eventually, http::Answer, redis::RedisServer, secs};
use tokio::time::sleep;

use crate::config;

#[derive(Clone, Hash)]
struct Tenant(String);

/// Each call answers with its number, after a second if its query says `slow`.
struct App(Router);

impl App {
    fn behind(stack: &LiveStack) -> Self {
        let calls = Calls::default();
        let page = async move |request: Request| {
            let number = calls.enter().number;
            sleep(secs((request.uri().query() == Some("slow")).into())).await;
            number.to_string()
        };
        Self(Router::new().fallback(page).layer(stack.clone()))
    }

    /// A caller at this address and of this tenant, behind a proxy.
    async fn ask_as(&self, path: &str, client: &str, tenant: &str) -> Answer {
        let request =
            Request::get(path).header("x-forwarded-for", client).extension(Tenant(tenant.into()));
        let request = request.extension(ConnectInfo(SocketAddr::from(([10, 0, 0, 1], 80))));
        Answer::read(call(&self.0, request.body(Body::empty()).unwrap()).await.unwrap())
            .await
            .unwrap()
    }

    async fn ask(&self, path: &str) -> Answer {
        self.ask_as(path, "192.0.2.1", "").await
    }

    async fn status(&self, path: &str) -> u16 {
        self.ask(path).await.status.as_u16()
    }
}

const SHOP: &str = "
    timeout = { response = '500ms', body_idle = '7s' }
    policies.db.bulkhead.max_concurrent = 1
    routes = [
        { match = 'GET /export/{id}', timeout.response = '5s', use = ['db'] },
        { match = '/report/{*rest}', timeout = false, use = ['db'] },
        { match = '/health', exempt = true },
    ]";

#[tokio::test(start_paused = true)]
async fn routes_inherit_keys_override_them_share_a_named_policy_or_are_exempt() {
    let stack = config(SHOP).build("api").await.unwrap();
    let app = App::behind(&stack);
    let paths = ["/other?slow", "/export/1?slow", "/report/a/b?slow", "/health?slow"];
    assert_eq!(join_all(paths.map(|path| app.status(path))).await, [504, 200, 503, 200]);

    let snapshot = Admin::builder().watch("api", &stack).build().unwrap().snapshot();
    let settings = &snapshot["api.routes.GET /export/{id}.timeout"]["settings"];
    assert_eq!((&settings["response"], &settings["body_idle"]), (&"5s".into(), &"7s".into()));
    assert_eq!(snapshot["api.policies.db.bulkhead"]["refused"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_reload_adds_and_removes_routes_and_tables_under_running_services_and_the_admin() {
    let stack = config(SHOP).build("").await.unwrap();
    let (app, admin) = (App::behind(&stack), Admin::builder().watch("", &stack).build().unwrap());
    stack
        .apply(&config(
            "client_limit.rate = '1/h'\n[[routes]]\nmatch = '/other'\nclient_limit = false",
        ))
        .unwrap();
    let mut statuses = Vec::new();
    for path in ["/other?slow", "/health", "/health"] {
        statuses.push(app.status(path).await);
    }
    assert_eq!(statuses, [200, 200, 429]);
    let snapshot = admin.snapshot();
    assert_eq!(
        snapshot.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["client_limit", "timeout"]
    );
    let settings = &snapshot["client_limit"]["settings"];
    assert_eq!((&settings["rate"], &settings["key"]), (&"1/1h".into(), &"client_ip".into()));
}

#[tokio::test(start_paused = true)]
async fn writing_out_a_default_or_changing_a_list_keeps_the_state_and_a_new_shape_does_not() {
    let stack = config("client_limit.rate = '1/h'").build("").await.unwrap();
    let app = App::behind(&stack);
    app.ask("/").await;
    for (keys, status) in [
        (
            "algorithm = 'token_bucket', key = 'client_ip', max_keys = 100000, ipv6_prefix = 64, shared = false",
            429,
        ),
        ("quota_headers = true, allow = ['192.0.2.9']", 429),
        ("deny = ['10.0.0.1']", 403),
        ("burst = 1", 429),
        ("algorithm = 'sliding_window'", 200),
    ] {
        stack.apply(&config(&format!("client_limit = {{ rate = '1/h', {keys} }}"))).unwrap();
        assert_eq!(app.status("/").await, status, "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handle_on_a_cache_reaches_the_one_that_has_replaced_it() {
    let cache = |size| {
        config(&format!(
            "cache = {{ audience = 'public', default_ttl = '1h', max_size = '{size}' }}"
        ))
    };
    let stack = cache("1 MiB").build("").await.unwrap();
    let (app, handle) = (App::behind(&stack), stack.cache().unwrap().clone());
    app.ask("/").await;
    stack.apply(&config("")).unwrap();
    assert!(stack.cache().is_none());
    for (size, first) in [("2 MiB", 2), ("3 MiB", 4)] {
        stack.apply(&cache(size)).unwrap();
        assert_eq!(
            [app.ask("/").await.text, app.ask("/").await.text],
            [first; 2].map(|number| number.to_string())
        );
        handle.invalidate("/").await.unwrap();
        assert_eq!(app.ask("/").await.text, (first + 1).to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_from_code_is_combined_with_others_and_the_caller_is_named_once() {
    let text = "caller = { trusted_proxies = ['10.0.0.0/8'], key = ['tenant', 'client_ip'] }
                origin_limit = { rate = '1/h', key = 'caller' }";
    assert!(config(text).check().unwrap_err().to_string().contains("\"tenant\""));
    let tenant = |head: &Parts| head.extensions.get::<Tenant>().cloned();
    let stack = config(text).with_key("tenant", tenant).build("").await.unwrap();
    stack.apply(&config(text)).unwrap();
    let app = App::behind(&stack);
    for (client, tenant, status) in [
        ("192.0.2.1", "a", 200),
        ("192.0.2.1", "b", 200),
        ("192.0.2.2", "a", 200),
        ("192.0.2.1", "a", 429),
    ] {
        assert_eq!(app.ask_as("/", client, tenant).await.status, status, "{client} of {tenant}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_proxies_that_the_client_limit_trusts_are_the_whole_stacks() {
    let text = "client_limit.trusted_proxies = ['10.0.0.0/8']\nbulkhead.deny = ['192.0.2.2']";
    let app = App::behind(&config(text).build("").await.unwrap());
    assert_eq!(
        [app.ask("/").await.status, app.ask_as("/", "192.0.2.2", "").await.status],
        [200, 403]
    );
}

#[tokio::test]
async fn all_routes_share_one_connection_which_a_reload_can_move() {
    let (first, second) = (RedisServer::start().await, RedisServer::start().await);
    let settings = |redis: &RedisServer| {
        let route = |index| format!("[[routes]]\nmatch = '/{index}'\n[routes.client_limit]\n");
        let routes: String = (0..10).map(route).collect();
        config(&format!(
            "redis = {{ namespace = 'seawall', url = '{}', command_timeout = '5s' }}\n{routes}",
            redis.url()
        ))
    };
    let stack = settings(&first).build("").await.unwrap();
    let (app, redis) = (App::behind(&stack), stack.redis().unwrap().clone());
    let connections =
        async |server: &RedisServer| server.text("CLIENT LIST").await.matches("user=shop").count();
    eventually("there are two", async || connections(&first).await == 2).await;

    stack.apply(&settings(&second)).unwrap();
    eventually("it moves", async || redis.is_connected() && connections(&first).await == 0).await;
    second.text("CONFIG RESETSTAT").await;
    app.ask("/3").await;
    assert!(second.text("INFO commandstats").await.contains("cmdstat_set:"));

    stack.apply(&config("")).unwrap();
    eventually("it closes", async || connections(&second).await == 0).await;
    assert!(stack.redis().is_none() && app.status("/3").await == 200);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_gets_paths_back_forgets_what_it_had_and_otherwise_keeps_it() {
    let with =
        |more: &str| config(&format!("{more}\n[cache]\naudience = 'public'\ndefault_ttl = '1h'"));
    let stack = with("").build("").await.unwrap();
    let app = App::behind(&stack);
    let after = async |routes| {
        stack.apply(&with(routes)).unwrap();
        app.ask("/items/1").await.text
    };
    assert_eq!(after("").await, "1");
    assert_eq!(
        after("routes = [{ match = '/items/{id}', retry = {} }, { match = '/a', exempt = true }]")
            .await,
        "1"
    );
    assert_eq!(after("routes = [{ match = '/items/{id}', cache = false }]").await, "2");
    assert_eq!(after("").await, "3");
}

#[tokio::test]
async fn a_shutdown_reports_the_invalidations_of_a_cache_that_was_replaced() {
    let with = |size| {
        config(&format!(
            "redis = {{ namespace = 'shop', url = 'redis://127.0.0.1:1' }}
             cache = {{ audience = 'public', max_size = '{size}' }}"
        ))
    };
    let stack = with("1 MiB").build("").await.unwrap();
    stack.cache().unwrap().invalidate("/").await.unwrap_err();
    stack.apply(&with("2 MiB")).unwrap();
    tokio::time::pause();
    stack.shutdown().await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn the_proxies_and_their_header_can_be_in_different_tables() {
    for (proxies, header) in [("caller", "client_limit"), ("client_limit", "caller")] {
        let text = format!(
            "{proxies}.trusted_proxies = ['10.0.0.0/8']\n{header}.forwarding_header = 'Forwarded'
             client_limit.rate = '1/h'"
        );
        let app = App::behind(&config(&text).build("").await.unwrap());
        app.ask("/").await;
        assert_eq!(app.ask_as("/", "192.0.2.2", "").await.status, 429, "{text}");
    }
}

#[test]
fn a_mistake_is_named_where_it_was_made_and_shows_no_password() {
    for (text, named) in [
        ("caller.key = 'tenent'", "caller.key"),
        ("redis = { namespace = 'a', url = ['redis://:hunter2@a'] }", "found a list"),
        ("routes = [{ path = '/a' }]", "`path`"),
        ("hedge.budget = 0.5\nroutes = [{ match = '/a', retry = {} }]", "hedge.budget"),
    ] {
        let read = toml::from_str::<StackConfig>(text).map_err(|error| error.message().to_owned());
        let error =
            read.and_then(|config| config.check().map_err(|error| error.to_string())).unwrap_err();
        assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
    }
}
