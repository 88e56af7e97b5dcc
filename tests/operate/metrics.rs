use std::collections::{BTreeMap, BTreeSet};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use seawall::{config::BalancerConfig, prelude::*};
use seawall_testkit::{
    Job, Origin, Reply, call, ms,
    redis::{RedisServer, connect, settings},
    secs, settle, spawn_all,
};
use tokio::time::{pause, sleep};

/// Each family's type and the names of its labels.
type Families = BTreeMap<String, (String, BTreeSet<String>)>;

fn documented() -> Families {
    let rows =
        include_str!("../../docs/metrics.md").lines().filter(|row| row.starts_with("| `seawall_"));
    let family = |row: &str| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().replace('`', "")).collect();
        let labels = cells[3].split(", ").filter(|label| !label.is_empty()).chain(["layer"]);
        (cells[1].clone(), (cells[2].clone(), labels.map(Into::into).collect()))
    };
    rows.map(family).collect()
}

fn exported(text: &str) -> Families {
    let family = |line: &str| {
        let (name, kind) = line.strip_prefix("# TYPE ")?.split_once(' ')?;
        let series = text.lines().filter(|line| line.starts_with(name));
        let labels =
            series.flat_map(|line| line.split(['{', ',']).filter_map(|part| part.split_once('=')));
        let labels = labels.map(|(label, _)| label.to_owned()).filter(|label| label != "le");
        Some((name.into(), (kind.into(), labels.collect())))
    };
    text.lines().filter_map(family).collect()
}

#[track_caller]
fn shows(recorder: &PrometheusHandle, expected: &[&str]) {
    let text = recorder.render().replace('"', "");
    for series in expected {
        assert!(
            text.lines().any(|line| line == format!("seawall_{series}")),
            "{series} in\n{text}"
        );
    }
}

#[tokio::test]
async fn the_manuals_table_is_what_layers_export() {
    let recorder = PrometheusBuilder::new().set_buckets(&[1.0]).unwrap().build_recorder();
    let (_installed, recorder) =
        (metrics::set_default_local_recorder(&recorder), recorder.handle());
    redis_and_the_shared_tier(&recorder).await;
    pause();
    gates(&recorder).await;
    sharing(&recorder).await;
    recovery(&recorder).await;
    routes(&recorder).await;
    assert_eq!(exported(&recorder.render()), documented());
}

async fn redis_and_the_shared_tier(recorder: &PrometheusHandle) {
    let mut server = RedisServer::start().await;
    let redis = connect(settings(&server.url())).await;
    let cache =
        || Cache::<u32, u32>::builder().name("prices").shared(redis.clone()).build().unwrap();
    cache().set(1, 10).await.unwrap();
    let reader = cache();
    reader.get_or_load(1, || async { Err("not loaded") }).await.unwrap();
    shows(recorder, &["cache_lookups_total{layer=prices,result=hit,tier=shared} 1"]);
    assert!(!recorder.render().contains("seawall_redis_command_seconds_count{layer=\"redis\"} 0"));

    server.kill();
    reader.invalidate(1).await.unwrap_err();
    assert!(redis.errors() > 0);
    shows(recorder, &[&format!("redis_errors_total{{layer=redis}} {}", redis.errors())]);
}

async fn gates(recorder: &PrometheusHandle) {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_hour(4).by_key(|job: &Job| job.key))
        .breaker(Breaker::builder().consecutive_failures(1))
        .origin_limit(RateLimit::per_hour(2).shadow())
        .timeout(secs(5))
        .bulkhead(Bulkhead::max_concurrent(1).queue(1).max_wait(secs(3)))
        .build()
        .unwrap();
    let service = stack.layer(Origin::new());
    let calls =
        spawn_all([Job::OK.after(secs(2)), Job::HANG, Job::OK].map(|job| call(&service, job)));
    settle().await;
    shows(
        recorder,
        &[
            "in_flight{layer=bulkhead} 1",
            "queued{layer=bulkhead} 1",
            "circuits{layer=breaker,state=closed} 1",
        ],
    );
    calls.await;
    for _ in 0..2 {
        call(&service, Job::OK).await.unwrap_err();
    }
    shows(
        recorder,
        &[
            "admitted_total{layer=client_limit} 4",
            "admitted_total{layer=breaker} 3",
            "admitted_total{layer=bulkhead} 2",
            "rejected_total{layer=client_limit,cause=rate_limited} 1",
            "rejected_total{layer=breaker,cause=circuit_open} 1",
            "rejected_total{layer=timeout,cause=timed_out} 1",
            "rejected_total{layer=bulkhead,cause=overloaded} 1",
            "shadow_rejected_total{layer=origin_limit} 1",
            "circuits{layer=breaker,state=closed} 0",
            "circuits{layer=breaker,state=open} 1",
            "in_flight{layer=bulkhead} 0",
            "queued{layer=bulkhead} 0",
            "queue_wait_seconds_bucket{layer=bulkhead,le=1} 0",
            "queue_wait_seconds_count{layer=bulkhead} 1",
        ],
    );
}

async fn sharing(recorder: &PrometheusHandle) {
    let cache = Cache::<u32, Reply>::builder().default_ttl(secs(1)).stale_if_error(secs(60));
    let service = cache.build().unwrap().by_key(|job: &Job| job.key).layer(Origin::new());
    spawn_all([Job::OK.after(ms(10)); 3].map(|job| call(&service, job))).await;
    call(&service, Job::OK).await.unwrap();
    sleep(secs(2)).await;
    call(&service, Job::FAIL).await.unwrap();
    let pages = HttpCache::builder().name("pages").build().unwrap();
    let app = axum::Router::new().fallback(async || "page").layer(pages.http());
    call(&app, http::Request::new(String::new())).await.unwrap();
    shows(
        recorder,
        &[
            "not_shared_total{layer=pages,cause=no_audience} 1",
            "cache_lookups_total{layer=cache,result=miss,tier=origin} 1",
            "cache_lookups_total{layer=cache,result=hit,tier=local} 1",
            "cache_lookups_total{layer=cache,result=stale,tier=local} 1",
            "coalesced_total{layer=cache} 2",
        ],
    );
}

async fn routes(recorder: &PrometheusHandle) {
    let defaults = Stack::builder()
        .client_limit(RateLimit::per_hour(1).name("all"))
        .chaos(Chaos::builder().errors(1.0));
    let routes = Routes::new(defaults).route("/a", |stack| stack).route("GET /b", |stack| stack);
    let app = axum::Router::new().fallback(async || ()).layer(routes.build().unwrap().http());
    let counts = |[other, a, b]: [u8; 3]| {
        let routes = [("", other), (",route=/a", a), (",route=GET /b", b)];
        routes.map(|(route, count)| {
            format!("rejected_total{{layer=all,cause=rate_limited{route}}} {count}")
        })
    };
    shows(recorder, &counts([0, 0, 0]).each_ref().map(String::as_str));
    for path in ["/a", "/b", "/b", "/elsewhere"] {
        call(&app, http::Request::get(path).body(String::new()).unwrap()).await.unwrap();
    }
    shows(recorder, &counts([1, 0, 2]).each_ref().map(String::as_str));
    shows(recorder, &["chaos_total{layer=chaos,cause=error} 1"]);
}

#[test]
fn checking_a_config_registers_nothing() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    crate::config("[client_limit]\n[breaker]\n[retry]\n[cache]\n[[routes]]\nmatch = '/a'")
        .check()
        .unwrap();
    toml::from_str::<BalancerConfig>("").unwrap().check(&["http://127.0.0.1:1"]).unwrap();
    assert_eq!(recorder.handle().render(), "");
}

#[tokio::test(start_paused = true)]
async fn a_recorder_that_is_installed_late_is_told_what_it_has_missed() {
    let service = Bulkhead::max_concurrent(2).build().unwrap().layer(Origin::new());
    let early = spawn_all([Job::OK.after(secs(1)); 3].map(|job| call(&service, job)));
    settle().await;
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    call(&service, Job::OK).await.unwrap_err();
    early.await;
    call(&service, Job::OK).await.unwrap();
    shows(
        &recorder.handle(),
        &[
            "admitted_total{layer=bulkhead} 3",
            "rejected_total{layer=bulkhead,cause=overloaded} 2",
            "in_flight{layer=bulkhead} 0",
        ],
    );
}

async fn recovery(recorder: &PrometheusHandle) {
    let balancer =
        Balancer::round_robin().over([("a", Origin::new()), ("b", Origin::new())]).unwrap();
    let stack = Stack::builder()
        .fallback(Fallback::value(Reply { key: 0, call: 0 }))
        .retry(Retry::builder().reserve(1).safe_if(|_: &Job| true));
    let stack: Stack<Job, _, _, _> = stack.build().unwrap();
    call(&stack.layer(balancer.service()), Job::FAIL).await.unwrap();
    let hedge = Hedge::after(ms(1)).safe_if(|_: &Job| true).build().unwrap();
    call(&hedge.layer(Origin::new()), Job::OK.after(ms(5))).await.unwrap();
    shows(
        recorder,
        &[
            "retries_total{layer=retry} 1",
            "over_budget_total{layer=retry} 1",
            "hedges_total{layer=hedge} 1",
            "fallbacks_total{layer=fallback,cause=error} 1",
            "endpoints{layer=balancer,health=healthy} 2",
            "circuits{layer=balancer,state=closed} 2",
        ],
    );

    balancer.remove("a");
    balancer.check_health(secs(1), |_| async { false }).unwrap();
    sleep(secs(5)).await;
    shows(
        recorder,
        &[
            "endpoints{layer=balancer,health=healthy} 0",
            "endpoints{layer=balancer,health=unhealthy} 1",
        ],
    );
}
