use axum::Router;
use seawall::{
    key::{ClientAddress, ForwardingHeader},
    prelude::*,
};
use seawall_testkit::{Calls, Logs, call, http::Server, ms, secs};
use tokio::time::sleep;
use tracing::Level;

use crate::site::{get, serve, site};

async fn statuses(server: &Server, header: &'static str, values: &[&str]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for value in values {
        statuses.push(server.get("/").header(header, value).await.status.as_u16());
    }
    statuses
}

fn one_each(address: ClientAddress) -> RateLimit<seawall::key::PerRequest<seawall::http::Parts>> {
    RateLimit::per_hour(1).by_client(address).build().unwrap()
}

#[tokio::test]
async fn one_layer_has_one_state_over_routes_methods_and_connections() {
    let (server, calls) = serve(RateLimit::per_hour(3).build().unwrap().http()).await;
    for ask in [server.get("/"), server.get("/a"), server.post("/a")] {
        assert_eq!(ask.await.status, 200);
    }
    let refused = server.post("/").await;
    assert_eq!(
        (refused.status.as_u16(), &*refused.text, calls.count()),
        (429, "rate limited\n", 3)
    );
    assert_eq!((refused.header("cache-control"), refused.header("ratelimit")), ("no-store", ""));
}

#[tokio::test]
async fn a_short_wait_is_told_as_one_second_and_never_as_zero() {
    let limit = RateLimit::per(1, ms(200)).build().unwrap();
    let (server, _) = serve(limit.http()).await;
    let refused = loop {
        let answer = server.get("/").await;
        if answer.status == 429 {
            break answer;
        }
    };
    assert_eq!(refused.header("retry-after"), "1");
}

#[tokio::test]
async fn quota_headers_are_sent_on_request_with_the_name_as_text() {
    let limit = RateLimit::per_hour(2).name(r#"my "api""#).quota_headers().build().unwrap();
    let (server, _) = serve(limit.http()).await;
    let [first, _, refused] = [server.get("/").await, server.get("/").await, server.get("/").await];
    assert_eq!(first.header("ratelimit-policy"), r#""my \"api\"";q=2;w=3600"#);
    assert_eq!(first.header("ratelimit"), r#""my \"api\"";r=1;t=3600"#);
    assert_eq!(
        refused.header("ratelimit"),
        format!(r#""my \"api\"";r=0;t={}"#, refused.header("retry-after"))
    );
}

#[tokio::test]
async fn forwarding_headers_count_only_from_a_trusted_proxy_and_only_the_chosen_one() {
    let trusting = || ClientAddress::new().trusted_proxies(["127.0.0.1"]);
    let listed = ["203.0.113.1", "9.9.9.9, 203.0.113.1", "2001:db8::1", "2001:db8::2"];
    let forwarded = ["for=203.0.113.1", "for=203.0.113.2"];
    for (address, header, values, expected) in [
        (ClientAddress::new(), "x-forwarded-for", &listed[..], &[200, 429, 429, 429][..]),
        (trusting(), "x-forwarded-for", &listed, &[200, 429, 200, 429]),
        (trusting(), "forwarded", &forwarded, &[200, 429]),
        (
            trusting().forwarding_header(ForwardingHeader::Forwarded),
            "forwarded",
            &forwarded,
            &[200, 200],
        ),
    ] {
        let (server, _) = serve(one_each(address).http()).await;
        assert_eq!(statuses(&server, header, values).await, expected);
    }
}

#[tokio::test]
async fn listed_networks_are_let_through_or_turned_away() {
    let address = ClientAddress::new()
        .trusted_proxies(["127.0.0.0/8"])
        .allow(["203.0.113.0/24"])
        .deny(["203.0.113.66"]);
    let (server, _) = serve(one_each(address).http()).await;
    let clients = ["203.0.113.1", "203.0.113.1", "203.0.113.66", "192.0.2.1", "192.0.2.1"];
    assert_eq!(statuses(&server, "x-forwarded-for", &clients).await, [200, 200, 403, 200, 429]);
}

#[tokio::test]
async fn without_a_peer_address_all_share_a_key_and_one_line_names_the_fix() {
    let logs = Logs::capture(Level::INFO);
    let app = site(&Calls::default()).layer(one_each(ClientAddress::new()).http());
    let server = Server::without_connect_info(app).await;
    assert_eq!(
        statuses(&server, "x-forwarded-for", &["1.1.1.1", "2.2.2.2", "3.3.3.3"]).await,
        [200, 429, 429]
    );
    assert_eq!(logs.text().lines().count(), 1);
    assert!(logs.text().contains("into_make_service_with_connect_info"));
}

#[tokio::test]
async fn a_deny_list_refuses_a_caller_whose_address_is_unknown() {
    let logs = Logs::capture(Level::INFO);
    let deny = ClientAddress::new().trusted_proxies(["127.0.0.1"]).deny(["192.0.2.1"]);
    let limit = RateLimit::per_hour(9).by_route().screen_clients(deny).build().unwrap();
    let server = Server::without_connect_info(site(&Calls::default()).layer(limit.http())).await;
    assert_eq!(server.get("/").await.status, 403);
    assert!(logs.text().contains("a deny list refuses them all"));

    let (server, _) = serve(limit.http()).await;
    assert_eq!(statuses(&server, "x-forwarded-for", &["unknown", "192.0.2.2"]).await, [403, 200]);
}

#[tokio::test]
async fn two_lists_of_networks_both_apply() {
    let lists = || ClientAddress::new().trusted_proxies(["127.0.0.1"]);
    let limit = RateLimit::per_hour(1)
        .screen_clients(lists().deny(["192.0.2.1"]).allow(["192.0.2.2", "192.0.2.3"]))
        .screen_clients(lists().deny(["192.0.2.2"]).allow(["192.0.2.4"]));
    let (server, _) = serve(limit.build().unwrap().http()).await;
    let clients = [1, 2, 3, 3, 4, 4, 5, 5].map(|host| format!("192.0.2.{host}"));
    assert_eq!(
        statuses(&server, "x-forwarded-for", &clients.each_ref().map(|client| &**client)).await,
        [403, 403, 200, 200, 200, 200, 200, 429]
    );
}

#[tokio::test]
async fn two_keys_both_apply_even_if_a_request_lacks_one() {
    let limit = RateLimit::per_hour(1).by_header("a").by_header("b").build().unwrap();
    let (server, _) = serve(limit.http()).await;
    let requests: [&[_]; 6] = [
        &[("a", "1"), ("b", "1")],
        &[("a", "2"), ("b", "1")],
        &[("a", "1"), ("b", "2")],
        &[("a", "1")],
        &[("b", "1")],
        &[],
    ];
    for expected in [200, 429] {
        for headers in requests {
            assert_eq!(server.get("/").headers(headers).await.status, expected, "{headers:?}");
        }
    }
    assert_eq!([("2", "1"), ("2", "2")].map(|key| limit.handle().key(key).remaining()), [0, 1]);
}

#[tokio::test]
async fn a_nested_service_is_one_route_and_so_is_the_fallback() {
    let inner = || Router::new().fallback(async || "inner");
    let limit = RateLimit::per_hour(1).by_route().build().unwrap();
    let app = Router::new()
        .nest_service("/v1/a", inner())
        .nest_service("/v1/{tenant}/b", inner())
        .fallback(async || "outer")
        .layer(limit.http());
    let server = Server::start(app).await;
    for (path, status) in [
        ("/v1/a/1", 200),
        ("/v1/a/2/3", 429),
        ("/v1/ada/b/1", 200),
        ("/v1/bo/b/2", 429),
        ("/x", 200),
        ("/y", 429),
    ] {
        assert_eq!(server.get(path).await.status, status, "{path}");
    }
    assert_eq!(server.get("/z").header("content-type", "application/grpc").await.status, 429);
    assert_eq!(limit.handle().key("/v1/a").remaining(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_window_of_the_quota_header_ends_when_another_call_could_pass() {
    let limit = || RateLimit::per_minute(60).name("api").quota_headers();
    for (limit, window) in [(limit(), 1), (limit().sliding_window(), 20)] {
        let app = site(&Calls::default()).layer(limit.build().unwrap().http());
        let ask = async || call(&app, get("/")).await.unwrap();
        ask().await;
        sleep(secs(40)).await;
        let mut last = ask().await;
        while !last.headers()["ratelimit"].to_str().unwrap().contains("r=0") {
            last = ask().await;
        }
        assert_eq!(last.headers()["ratelimit"], format!(r#""api";r=0;t={window}"#));
        sleep(secs(window) - ms(1)).await;
        assert_eq!(ask().await.status(), 429);
        sleep(ms(1)).await;
        assert_eq!(ask().await.status(), 200);
    }
}

#[tokio::test]
async fn keys_come_from_a_header_the_host_or_the_route_and_the_handle_finds_them() {
    let limit = || RateLimit::per_hour(1);
    let by_header = limit().by_header("X-Api-Key").build().unwrap();
    let (server, _) = serve(by_header.http()).await;
    assert_eq!(statuses(&server, "x-api-key", &["a", "b", "a"]).await, [200, 200, 429]);
    assert_eq!(statuses(&server, "x-other", &["a", "b"]).await, [200, 429]);
    assert_eq!(["a", "c"].map(|key| by_header.handle().key(key).remaining()), [0, 1]);

    let (server, _) = serve(limit().by_host().build().unwrap().http()).await;
    assert_eq!(statuses(&server, "host", &["a.test", "b.test", "A.test"]).await, [200, 200, 429]);

    let by_route = limit().by_route().build().unwrap();
    let (server, _) = serve(by_route.http()).await;
    for (path, status) in [("/a", 200), ("/", 200), ("/b", 429)] {
        assert_eq!(server.get(path).await.status, status);
    }
    assert_eq!(by_route.handle().key("/{name}").remaining(), 0);
}
