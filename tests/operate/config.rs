use std::collections::BTreeMap;

use axum::{Router, routing::get};
use seawall::{config::StackConfig, http::Audience};
use seawall_testkit::{
    Calls, Job,
    grpc::{GrpcServer, Script, UNARY},
    http::Server,
    redis::RedisServer,
};
use serde::Deserialize;

use crate::config;

const EVERY_KEY: &str = include_str!("config-v1.toml");
const STATUSES: &str = "[statuses]\nfailure = [500]\nretry = [500]";
const CALLERS: &str = "trusted_callers = ";
const LATER_KEYS: &str = "[cache]
audience = 'headers'
default_ttl = '1m'
vary_on = ['Accept-Language']
ignore_query = ['utm_*']
ignore_cookies = ['_ga*']";
const LIMITS_URL: &str = "limits_url = ";

fn problem(text: &str) -> String {
    match toml::from_str::<StackConfig>(text) {
        Ok(config) => config.check().unwrap_err().to_string(),
        Err(error) => error.message().into(),
    }
}

/// The names that an error offers in place of an unknown one.
fn offered(text: &str) -> Vec<String> {
    let problem = problem(text);
    let (_, names) = problem.split_once("expected").unwrap_or_default();
    names.split('`').skip(1).step_by(2).map(Into::into).collect()
}

/// The tables that have keys of their own.
fn tables() -> impl Iterator<Item = String> {
    offered("[unknown]")
        .into_iter()
        .filter(|table| !["custom", "policies", "routes"].contains(&&**table))
}

#[test]
fn the_first_format_opens_and_the_manual_has_every_key() {
    let stacks: BTreeMap<String, StackConfig> = toml::from_str(EVERY_KEY).unwrap();
    let in_a_proxy =
        |stack: &StackConfig| stack.clone().default_audience(Audience::Headers).check();
    assert_eq!(stacks.values().map(in_a_proxy).collect::<Vec<_>>(), [Ok(()), Ok(()), Ok(())]);
    let in_an_app = stacks.values().map(|stack| stack.check().map_err(|bad| bad.setting()));
    assert_eq!(in_an_app.collect::<Vec<_>>(), [Ok(()), Err("audience"), Ok(())]);

    assert_eq!(tables().count(), 17);
    for table in tables() {
        for key in offered(&format!("{table}.unknown = 1")) {
            assert!(include_str!("../../docs/config.md").contains(&format!("`{key}`")), "{key}");
            let line = format!("\n{key} = ");
            assert!(
                EVERY_KEY.contains(&line)
                    || [
                        LATER_KEYS,
                        LIMITS_URL,
                        STATUSES,
                        CALLERS,
                        crate::quotas::SETTLED,
                        crate::chaos::EVERY_KEY
                    ]
                    .join("\n")
                    .contains(&line),
                "{table}.{key}"
            );
        }
    }
}

#[test]
fn every_table_but_redis_can_be_empty() {
    for table in tables().filter(|table| table != "redis") {
        let config = config(&format!("[{table}]")).default_audience(Audience::Headers);
        assert_eq!(config.check(), Ok(()), "{table}");
    }
}

#[tokio::test]
async fn a_file_says_what_the_key_leaves_out_and_what_it_takes_in() {
    let (stack, calls) = (config(LATER_KEYS).build("").await.unwrap(), Calls::default());
    let page = async move || calls.enter().number.to_string();
    let server = Server::start(Router::new().fallback(page).layer(stack.http())).await;
    for (path, language, text) in [("/?utm_a=1", "de", "1"), ("/", "de", "1"), ("/", "en", "2")] {
        let ask = server
            .get(path)
            .header("accept-language", language)
            .header("cookie", format!("_ga={path}"));
        assert_eq!(ask.await.text, text);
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
        ("bulkhead.queue = 'ten'", "`bulkhead.queue`", "a whole number"),
        ("breaker.consecutive_failures = 2.5", "`breaker.consecutive_failures`", "a whole number"),
        ("client_limit.burst = 5_000_000_000", "`client_limit.burst`", "0 to 4294967295"),
        ("cache.jitter = '10%'", "`cache.jitter`", "expected a number"),
        ("fallback.status = 99", "`fallback.status`", "200 to 599"),
        ("cache.default_ttl = '1m'", "`cache.audience`", "partition_by_header"),
        ("cache.audience = 'all'", "`cache.audience`", "\"public\", \"headers\""),
        ("cache.ignore_query = ['*_id']", "`cache.ignore_query`", "the start of one"),
        ("cache.vary_on = ['a, b']", "`cache.vary_on`", "not a header name"),
        ("cache.shared = true", "`cache.shared`", "`redis` table"),
        (
            "origin_limit.warm_up = '5s'\nredis.namespace = 'a'",
            "`origin_limit.warm_up`",
            "shared = false",
        ),
        ("[retry]\n[hedge]\nbudget = 0.5", "`hedge.budget`", "retry"),
        ("breaker.failure_rate = nan", "`breaker.failure_rate`", "a number"),
        ("[custom.audit]", "`custom.audit`", "with_policy"),
        ("routes = [{ exempt = true }]", "`routes[0].match`", "required"),
        ("routes = [{ match = '/', brakes = false }]", "`routes[0].brakes`", "`breaker`"),
        (
            "routes = [{ match = '/', exempt = true, retry = false }]",
            "`routes[0].exempt`",
            "a policy",
        ),
        (
            "routes = [{ match = '/', timeout.response = '0s' }]",
            "`routes./.timeout.response`",
            "zero",
        ),
        ("routes = [{ match = '/', use = ['db'] }]", "`routes./.use`", "has no `db`"),
        ("routes = [{ match = '/a' }, { match = '/a' }]", "`routes.match`", "cannot be told"),
        (
            "policies.db.retry = {}\nroutes = [{ match = '/', use = ['db'], retry = {} }]",
            "`routes./.use`",
            "only one",
        ),
        ("[cache]\n[coalesce]", "`coalesce`", "`cache`"),
        ("redis = 'redis://:secret@host'", "`redis`", "a table"),
        ("grpc.read_only_methods = ['Get']", "`grpc.read_only_methods[0]`", "Service/Method"),
        ("cache.unary_methods = ['/shop.Items/*']", "`cache.unary_methods[0]`", "Service/Method"),
        ("redis.url = 'http://:secret@host'", "`redis.url`", "redis://"),
        ("redis.url = 'redis://default:57#secret@host'", "`redis.url`", "%23"),
        ("redis = { namespace = 'a', limits_url = 'secret' }", "`redis.limits_url`", "redis://"),
        ("[redis]", "`redis.namespace`", "\"seawall\""),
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
        "redis = {{ namespace = 'seawall', url = '{}', command_timeout = '5s' }}\nclient_limit.rate = '2/h'\ncache = {{ audience = 'public', default_ttl = '1m' }}",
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
        "[cache]\naudience = 'headers'\ndefault_ttl = '1m'\nunary_methods = ['{UNARY}']\nobey_request_cache_control = true"
    );
    let server = GrpcServer::behind(config(&text).build("").await.unwrap().http()).await;
    for (directive, call) in [("other", 1), ("other", 1), ("no-cache", 2)] {
        let mut request = tonic::Request::new(Script::default());
        request.metadata_mut().insert("cache-control", directive.parse().unwrap());
        assert_eq!(server.client().unary(request).await.unwrap().into_inner().call, call);
    }
}

#[tokio::test]
async fn limits_can_have_a_server_of_their_own() {
    let (pages, limits) = (RedisServer::start().await, RedisServer::start().await);
    let (url, limits_url) = (pages.url(), limits.url());
    let stack = config(&format!(
        "redis = {{ namespace = 'seawall', url = '{url}', {LIMITS_URL}'{limits_url}', command_timeout = '5s' }}
         client_limit.rate = '2/h'
         cache = {{ audience = 'public', default_ttl = '1m' }}"
    ));
    let stack = stack.build("api").await.unwrap();
    let server = Server::start(Router::new().fallback(async || "ok").layer(stack.http())).await;
    server.get("/").send().await;
    for (redis, kind) in [(pages, "seawall:cache:"), (limits, "seawall:limit:")] {
        let keys = redis.keys("*").await;
        assert!(!keys.is_empty() && keys.iter().all(|key| key.starts_with(kind)), "{keys:?}");
    }
}
