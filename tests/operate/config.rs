use std::collections::BTreeMap;

use axum::{Router, routing::get};
use seawall::config::StackConfig;
use seawall_testkit::{
    Calls, Job,
    grpc::{GrpcServer, Script, UNARY},
    http::Server,
    redis::RedisServer,
};
use serde::Deserialize;

use crate::config;

const EVERY_KEY: &str = include_str!("config-v1.toml");

fn problem(text: &str) -> String {
    match toml::from_str::<StackConfig>(text) {
        Ok(config) => config.check().unwrap_err().to_string(),
        Err(error) => error.message().into(),
    }
}

/// The names that an error offers in place of an unknown one.
fn offered(text: &str) -> Vec<String> {
    let problem = problem(text);
    let (_, names) = problem.split_once("expected").unwrap();
    names.split('`').skip(1).step_by(2).map(Into::into).collect()
}

#[test]
fn the_first_format_opens_and_the_manual_has_every_key() {
    let stacks: BTreeMap<String, StackConfig> = toml::from_str(EVERY_KEY).unwrap();
    assert_eq!(
        stacks.values().map(StackConfig::check).collect::<Vec<_>>(),
        [Ok(()), Ok(()), Ok(())]
    );

    let tables = offered("[unknown]");
    assert_eq!(tables.len(), 12);
    for table in tables {
        for key in offered(&format!("{table}.unknown = 1")) {
            assert!(include_str!("../../docs/config.md").contains(&format!("`{key}`")), "{key}");
            assert!(EVERY_KEY.contains(&format!("\n{key} = ")), "{table}.{key}");
        }
    }
}

#[test]
fn every_table_can_be_empty() {
    for table in offered("[unknown]") {
        assert_eq!(config(&format!("[{table}]")).check(), Ok(()), "{table}");
    }
}

#[test]
fn a_file_from_windows_and_the_same_in_json_read_alike() {
    let clean = "[client_limit]\nrate = '5/m'\n[cache]\nmax_size = '1 MiB'\n";
    let json =
        r#"{"client_limit": {"rate": "5 / minute"}, "cache": {"max_size": "1024\u00a0KiB"}}"#;
    assert_eq!(config(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), config(clean));
    assert_eq!(serde_json::from_str::<StackConfig>(json).unwrap(), config(clean));
    assert_ne!(config(&clean.replace('5', "6")), config(clean));
}

#[test]
fn a_fault_is_refused_with_its_key_and_what_was_expected() {
    for (text, key, expected) in [
        ("[brakes]", "`brakes`", "`breaker`"),
        ("breaker.open = '5s'", "`breaker.open`", "`open_for`"),
        ("breaker = true", "`breaker`", "a table"),
        ("timeout.response = 2", "`timeout.response`", "a time with its unit"),
        ("timeout.response = '2'", "`timeout.response`", "a time with its unit"),
        ("timeout.response = '0s'", "`timeout.response`", "more than zero"),
        ("cache.max_size = 1000000", "`cache.max_size`", "a size with its unit"),
        ("client_limit.rate = 100", "`client_limit.rate`", "100/s"),
        ("client_limit.rate = '0/s'", "`client_limit.rate`", "more than zero"),
        ("client_limit.key = 'ip'", "`client_limit.key`", "client_ip"),
        ("client_limit.deny = ['10.0.0.0/33']", "`client_limit.deny`", "10.0.0.0/8"),
        ("origin_limit.algorithm = 'leaky'", "`origin_limit.algorithm`", "leaky_bucket"),
        ("breaker.failure_rate = 50", "`breaker.failure_rate`", "at most 1"),
        ("breaker.window = 100", "`breaker.window`", "100 calls"),
        ("bulkhead.max_concurrent = -1", "`bulkhead.max_concurrent`", "`-1`, expected a whole"),
        ("bulkhead.queue = '10'", "`bulkhead.queue`", "a whole number"),
        ("breaker.consecutive_failures = 2.5", "`breaker.consecutive_failures`", "a whole number"),
        ("client_limit.burst = 5_000_000_000", "`client_limit.burst`", "0 to 4294967295"),
        ("cache.jitter = '10%'", "`cache.jitter`", "expected a number"),
        ("fallback.status = 99", "`fallback.status`", "200 to 599"),
        ("cache.shared = true", "`cache.shared`", "`redis` table"),
        ("origin_limit.warm_up = '5s'\n[redis]", "`origin_limit.warm_up`", "shared = false"),
        ("[retry]\n[hedge]", "`hedge`", "`retry`"),
        ("[cache]\n[coalesce]", "`coalesce`", "`cache`"),
        ("redis = 'redis://:secret@host'", "`redis`", "a table"),
        ("grpc.read_only_methods = ['Get']", "`grpc.read_only_methods[0]`", "Service/Method"),
        ("cache.unary_methods = ['/shop.Items/*']", "`cache.unary_methods[0]`", "Service/Method"),
        ("redis.url = 'http://:secret@host'", "`redis.url`", "redis://"),
    ] {
        let problem = problem(text);
        assert!(problem.contains(key) && problem.contains(expected), "{text}: {problem}");
        assert!(!problem.contains("secret"), "{problem}");
    }
}

#[test]
fn flattened_into_an_apps_settings_it_still_refuses_unknown_keys() {
    #[derive(Debug, Deserialize)]
    struct App {
        port: u16,
        #[serde(flatten)]
        stack: StackConfig,
    }
    let app: App = toml::from_str("port = 80\nbreaker.failure_rate = 1").unwrap();
    assert_eq!((app.port, app.stack), (80, config("breaker.failure_rate = 1.0")));
    let error = toml::from_str::<App>("port = 80\n[brakes]").unwrap_err();
    assert!(error.message().contains("`brakes`"), "{error}");
}

#[tokio::test]
async fn a_plain_stack_refuses_what_only_http_has() {
    for (text, key) in [("[cache]", "`jobs.cache`"), ("breaker.key = 'host'", "`jobs.breaker.key`")]
    {
        let error = config(text).build_plain::<Job>("jobs").await.unwrap_err().to_string();
        assert!(error.contains(key), "{error}");
    }
}

#[tokio::test]
async fn stacks_of_one_name_share_through_redis_and_others_keep_apart() {
    let (redis, calls) = (RedisServer::start().await, Calls::default());
    let shared = config(&format!(
        "redis = {{ url = '{}', command_timeout = '5s' }}\nclient_limit.rate = '2/h'\ncache.default_ttl = '1m'",
        redis.url()
    ));
    let mut servers = Vec::new();
    for name in ["api", "api", "other"] {
        let (stack, calls) = (shared.build(name).await.unwrap(), calls.clone());
        let app = Router::new().route("/", get(async move || calls.enter().number.to_string()));
        servers.push(Server::start(app.layer(stack.http())).await);
    }
    assert_eq!(servers[0].get("/").header("host", "shop").send().await.text, "1");
    assert_eq!(servers[1].get("/").header("host", "shop").send().await.text, "1");
    assert_eq!(servers[0].get("/").header("host", "shop").send().await.status, 429);
    assert_eq!(servers[2].get("/").header("host", "shop").send().await.text, "2");
}

#[tokio::test]
async fn a_file_names_the_grpc_methods_to_cache_and_lets_callers_ask_for_a_reload() {
    let text = format!(
        "[cache]\ndefault_ttl = '1m'\nunary_methods = ['{UNARY}']\nobey_request_cache_control = true"
    );
    let server = GrpcServer::behind(config(&text).build("").await.unwrap().http()).await;
    for (directive, call) in [("other", 1), ("other", 1), ("no-cache", 2)] {
        let mut request = tonic::Request::new(Script::default());
        request.metadata_mut().insert("cache-control", directive.parse().unwrap());
        assert_eq!(server.client().unary(request).await.unwrap().into_inner().call, call);
    }
}
