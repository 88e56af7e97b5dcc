//! The cases of the gateway, beside HAProxy, nginx and itself.

use tower::BoxError;

use super::{
    Setup, download, ensure,
    origin::{Origin, Page},
    process::Server,
    proxies::{caching_nginx, gateway, haproxy},
    runtime, start_redis, wrk,
};
use crate::peers::turns::{self, Figures};

const CACHE: &str = "[cache]";
const ALL_LAYERS: &str = "
    client_limit.rate = '1000000/s'
    origin_limit.rate = '1000000/s'
    bulkhead.max_concurrent = 64
    [fallback]
    [cache]
    [retry]
    [breaker]
    [throttle]
    [timeout]";

pub(crate) fn with_no_layer(setup: &Setup) -> Result<Figures, BoxError> {
    beside_haproxy(setup, "")
}

pub(crate) fn with_all_layers(setup: &Setup) -> Result<Figures, BoxError> {
    beside_haproxy(setup, ALL_LAYERS)
}

pub(crate) fn small_hits(setup: &Setup) -> Result<Figures, BoxError> {
    beside_nginx(setup, Page::Small)
}

pub(crate) fn large_hits(setup: &Setup) -> Result<Figures, BoxError> {
    beside_nginx(setup, Page::Large)
}

pub(crate) fn behind_shared_limit(setup: &Setup) -> Result<Figures, BoxError> {
    let (origin, redis) = (Origin::start()?, start_redis()?);
    // A call that Redis did not count is refused, and so fails the run.
    let limited = format!(
        "redis = {{ url = '{}', namespace = 'bench', command_timeout = '5s' }}
        client_limit = {{ rate = '1000000/s', without_store = 'refuse' }}
        cache.shared = false",
        redis.unrestricted_url()
    );
    let address = origin.0.address;
    let sides = [gateway(setup, address, &limited)?, gateway(setup, address, CACHE)?];
    let figures = compare(setup, &origin, sides, Page::Small)?;
    let statistics = runtime()?.block_on(redis.text("INFO commandstats"));
    ensure(statistics.contains("cmdstat_set:"), "no bucket was written in Redis")?;
    Ok(figures)
}

fn beside_haproxy(setup: &Setup, tables: &str) -> Result<Figures, BoxError> {
    let origin = Origin::start()?;
    let sides = [gateway(setup, origin.0.address, tables)?, haproxy(origin.0.address)?];
    compare(setup, &origin, sides, Page::Uncacheable)
}

fn beside_nginx(setup: &Setup, page: Page) -> Result<Figures, BoxError> {
    let origin = Origin::start()?;
    let sides = [gateway(setup, origin.0.address, CACHE)?, caching_nginx(origin.0.address)?];
    compare(setup, &origin, sides, page)
}

fn compare(
    setup: &Setup,
    origin: &Origin,
    proxies: [Server; 2],
    page: Page,
) -> Result<Figures, BoxError> {
    turns::take(setup.rounds.unwrap_or(wrk::ROUNDS), proxies, |proxy| {
        let url = proxy.url(page.path());
        ensure(download(&url)? == page.body(), "the page was wrong")?;
        let (run, forwarded) =
            origin.requests_during(|| wrk::run(&url, proxy.id(), setup.clock))?;
        match page {
            Page::Uncacheable => ensure(forwarded >= run.responses, "a call skipped the origin")?,
            Page::Small | Page::Large => ensure(forwarded == 0, "a call missed the cache")?,
        }
        Ok(run.nanoseconds_each)
    })
}
