use std::time::Duration;

use seawall::{
    ConfigError,
    breaker::Window,
    cache::{AfterWait, CacheBuilder},
    key::ClientAddress,
    prelude::*,
};
use seawall_testkit::{Job, Origin, Reply, call, secs, spawn_all};

const ZERO: Duration = Duration::ZERO;
const MAX: Duration = Duration::MAX;

#[track_caller]
fn assert_names<T>(setting: &str, result: Result<T, ConfigError>) {
    let Err(error) = result else { panic!("a bad `{setting}` was accepted") };
    assert!(error.to_string().starts_with(&format!("invalid setting `{setting}`: ")), "{error}");
}

fn cache() -> CacheBuilder<u32, Reply> {
    Cache::builder()
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let breaker = Breaker::builder;
    assert_names("breaker.consecutive_failures", breaker().consecutive_failures(0).build());
    for share in [0.0, -0.5, 50.0, f64::NAN] {
        assert_names("breaker.failure_rate", breaker().failure_rate(share).build());
        assert_names("breaker.slow_call_rate", breaker().slow_call_rate(share).build());
        assert_names("cache.refresh_ahead", cache().refresh_ahead(share).build());
    }
    assert_names("breaker.window", breaker().window(Window::Calls(0)).build());
    assert_names("breaker.window", breaker().window(Window::Time(ZERO)).build());
    assert_names("breaker.min_calls", breaker().min_calls(101).build());
    assert_names("db.open_for", breaker().name("db").open_for(ZERO).build());
    assert_names("breaker.max_open_for", breaker().max_open_for(secs(1)).build());
    assert_names("breaker.probes", breaker().probes(0).build());
    assert_names("breaker.by_header", breaker().by_header("no spaces").build());
    assert_names(r"a\nb.name", breaker().name("a\nb").build());

    let limit = || RateLimit::per_second(1);
    assert_names("rate_limit.rate", RateLimit::per_second(0).build());
    assert_names("rate_limit.rate", RateLimit::per(1, ZERO).build());
    assert_names("rate_limit.rate", RateLimit::per(1, MAX).build());
    assert_names("rate_limit.burst", limit().burst(0).build());
    assert_names("rate_limit.burst", RateLimit::per_hour(1).burst(u32::MAX).build());
    assert_names("rate_limit.burst", limit().leaky_bucket(1).burst(2).build());
    assert_names("rate_limit.max_keys", limit().max_keys(0).build());
    let address = ClientAddress::new;
    assert_names(
        "rate_limit.trusted_proxies",
        limit().by_client(address().trusted_proxies(["10/8"])).build(),
    );
    assert_names("rate_limit.deny", limit().screen_clients(address().deny(["::/129"])).build());
    assert_names("rate_limit.ipv6_prefix", limit().by_client(address().ipv6_prefix(0)).build());

    assert_names("bulkhead.max_concurrent", Bulkhead::max_concurrent(0).build());
    assert_names("bulkhead.max_total", Bulkhead::max_concurrent(2).max_total(1).build());
    assert_names("bulkhead.max_wait", Bulkhead::max_concurrent(1).max_wait(ZERO).build());
    assert_names("timeout.response", Timeout::after(ZERO).build());
    assert_names("timeout.body_idle", Timeout::builder().body_idle(ZERO).build());
    assert_names("retry.budget", Retry::builder().budget(1.5).build());
    assert_names("retry.reserve", Retry::builder().reserve(0).build());
    assert_names("fallback.on", Fallback::value(()).on([]).build());
    assert_names(
        "coalesce.max_waiters",
        HttpCoalesce::builder().audience(Audience::Headers).max_waiters(0).build(),
    );
    assert_names(
        "coalesce.harmless_header",
        HttpCoalesce::builder().audience(Audience::Headers).harmless_header("").build(),
    );
    assert_names("cache.max_size", cache().max_size(256).build());
    assert_names("cache.default_ttl", cache().default_ttl(ZERO).build());
    assert_names("cache.jitter", cache().jitter(1.0).build());
    assert_names(
        "cache.max_body_size",
        HttpCache::builder().audience(Audience::Headers).max_body_size(0).build(),
    );
}

#[test]
fn a_stack_reports_its_first_bad_setting_by_place() {
    let stack: Result<Stack, _> =
        Stack::builder().origin_limit(RateLimit::per_second(0)).timeout(ZERO).build();
    assert_names("origin_limit.rate", stack);
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_saturate() {
    let cache = cache()
        .max_size(u64::MAX)
        .default_ttl(MAX)
        .negative_ttl(MAX)
        .stale_while_revalidate(MAX)
        .stale_if_error(MAX)
        .soft_timeout(MAX)
        .refresh_ahead(1.0)
        .refresh_timeout(MAX)
        .max_refreshes(u32::MAX)
        .max_waiters(usize::MAX)
        .max_wait(MAX)
        .lease(MAX)
        .lease_wait(MAX)
        .after_lease_wait(AfterWait::Load)
        .outage_ttl(MAX);
    let breaker = Breaker::builder()
        .consecutive_failures(2)
        .window(Window::Time(MAX))
        .slow_call(MAX)
        .open_for(MAX)
        .probe_timeout(MAX)
        .max_keys(usize::MAX);
    let stack = Stack::builder()
        .client_limit(
            RateLimit::per(u32::MAX, Duration::from_nanos(1)).max_wait(MAX).quota_headers(),
        )
        .cache(cache.build().unwrap().by_key(|job: &Job| job.key))
        .breaker(breaker.by_key(|_: &Job| ()))
        .origin_limit(RateLimit::per_second(1).leaky_bucket(usize::MAX))
        .timeout(Timeout::after(MAX).overall(MAX).response_by(|_| Some(MAX)))
        .bulkhead(Bulkhead::max_concurrent(1).queue(usize::MAX).max_wait(MAX).reader_idle(MAX))
        .build()
        .unwrap();
    let service = stack.layer(Origin::new());

    let slow = [1, 1, 2, 3].map(|key| call(&service, Job::OK.key(key).after(secs(5))));
    assert!(spawn_all(slow).await.iter().all(Result::is_ok));
    for key in [4, 5] {
        call(&service, Job::FAIL.key(key)).await.unwrap_err();
    }
    assert_eq!(call(&service, Job::OK.key(6)).await.unwrap_err().to_string(), "circuit open");
    assert_eq!(call(&service, Job::OK.key(1)).await.unwrap().call, 1);
}

#[test]
fn a_balancers_usual_cap_on_ejection_gives_way_to_a_longer_first_one() {
    let balancer = Balancer::round_robin().ejection(|breaker| breaker.open_for(secs(60)));
    assert_eq!(balancer.over([("a", Origin::new())]).unwrap().endpoints().len(), 1);
}
