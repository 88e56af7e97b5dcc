use std::io;
use std::time::Duration;

use opentelemetry::trace::{SpanId, Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use seawall::prelude::*;
use seawall_testkit::{Job, Origin, call, ms, redis::RedisServer, secs, settle};
use tokio::time::sleep;
use tracing::{Dispatch, Instrument, Level, info_span, subscriber::NoSubscriber};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt};

struct Trace(Vec<SpanData>);

impl Trace {
    /// The spans that end while `work` runs inside one named `caller`.
    async fn of(level: Level, work: impl Future) -> Self {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        let filter = Targets::new().with_default(Level::INFO).with_target("seawall", level);
        // With only one subscriber, tracing lets another test's thread decide that a span is off.
        let _second = Dispatch::new(NoSubscriber::new());
        let _installed = tracing::subscriber::set_default(
            tracing_subscriber::registry().with(layer).with(filter),
        );
        work.instrument(info_span!("caller")).await;
        settle().await;
        Self(exporter.get_finished_spans().unwrap())
    }

    fn named(&self, name: &str) -> Vec<&SpanData> {
        self.0.iter().filter(|span| span.name == name).collect()
    }

    /// The names from the root down to each span of this name.
    fn paths(&self, name: &str) -> Vec<String> {
        let path = |span| {
            let up = std::iter::successors(Some(span), |span: &&SpanData| {
                self.with_id(span.parent_span_id)
            });
            up.map(|span| span.name.to_string())
                .reduce(|below, above| format!("{above}/{below}"))
                .unwrap()
        };
        self.named(name).into_iter().map(path).collect()
    }

    fn with_id(&self, id: SpanId) -> Option<&SpanData> {
        self.0.iter().find(|span| span.span_context.span_id() == id)
    }

    fn fields(&self, name: &str, key: &str) -> Vec<String> {
        let field = |span: &SpanData| {
            Some(span.attributes.iter().find(|it| it.key.as_str() == key)?.value.to_string())
        };
        self.named(name).into_iter().map(|span| field(span).unwrap_or_default()).collect()
    }
}

async fn query(takes: Duration) -> io::Result<u32> {
    sleep(takes).instrument(info_span!("query")).await;
    Ok(7)
}

async fn retried() {
    let stack = Stack::builder().retry(Retry::builder().attempts(3)).timeout(secs(1));
    let stack: Stack<(), _, _, _> =
        stack.origin_limit(RateLimit::per(1, secs(2)).max_wait(secs(9))).build().unwrap();
    stack.run_idempotent(async || query(secs(9)).await).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn attempts_and_their_waits_are_spans_under_the_callers() {
    let trace = Trace::of(Level::DEBUG, retried()).await;
    assert_eq!(trace.fields("attempt", "http.request.resend_count"), ["", "1", "2"]);
    assert_eq!(trace.fields("attempt", "error.type"), ["timed_out"; 3]);
    assert!(trace.named("attempt").iter().all(|span| matches!(span.status, Status::Error { .. })));
    assert_eq!(trace.paths("query"), ["caller/attempt/query"; 3]);
    assert_eq!(trace.paths("wait"), ["caller/attempt/wait"; 2]);
    assert_eq!(trace.fields("wait", "seawall.layer"), ["origin_limit"; 2]);
}

#[tokio::test(start_paused = true)]
async fn there_are_none_unless_seawall_is_at_debug() {
    let trace = Trace::of(Level::INFO, retried()).await;
    assert_eq!((trace.paths("query"), trace.0.len()), (vec!["caller/query".to_owned(); 3], 4));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_a_span() {
    let hedge = Hedge::after(ms(1)).safe_if(|_: &Job| true).build().unwrap();
    let trace =
        Trace::of(Level::DEBUG, call(&hedge.layer(Origin::new()), Job::OK.after(ms(5)))).await;
    assert_eq!(trace.paths("hedge"), ["caller/hedge"]);
}

#[tokio::test(start_paused = true)]
async fn a_load_is_under_its_caller_and_a_refresh_links_to_the_call_that_began_it() {
    let cache = Cache::<u32, u32>::builder().default_ttl(secs(1)).stale_while_revalidate(secs(60));
    let (cache, load) = (cache.build().unwrap(), async || query(ms(1)).await);
    let work = async {
        cache.get_or_load(1, load).await.unwrap();
        sleep(secs(2)).await;
        cache.get_or_load(1, load).await.unwrap();
        sleep(secs(1)).await;
    };
    let trace = Trace::of(Level::DEBUG, work).await;
    assert_eq!(trace.paths("query"), ["caller/load/query", "refresh/query"]);
    let links = &trace.named("refresh")[0].links.links;
    assert_eq!(trace.with_id(links[0].span_context.span_id()).unwrap().name, "caller");
}

#[tokio::test]
async fn a_call_to_redis_is_a_clients_span_with_no_key_in_it() {
    let mut server = RedisServer::start().await;
    let limit = RateLimit::per_hour(9)
        .by_key(|_: &Job| "secret")
        .name("api")
        .shared(server.connect().await);
    let service = limit.build().unwrap().layer(Origin::new());
    let work = async {
        call(&service, Job::OK).await.unwrap();
        server.kill();
        call(&service, Job::OK).await.unwrap();
    };
    let trace = Trace::of(Level::DEBUG, work).await;
    assert_eq!(trace.paths("redis"), ["caller/wait/redis"; 2]);
    assert_eq!(trace.fields("redis", "db.system.name"), ["redis"; 2]);
    assert_eq!(trace.fields("redis", "db.stored_procedure.name"), ["UPDATE_LIMITS"; 2]);
    assert_eq!(trace.fields("redis", "error.type"), ["", "_OTHER"]);
    assert!(!format!("{:?}", trace.0).contains("secret"));
}
