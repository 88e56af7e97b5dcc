//! Who may be given whose response: the same cases against the cache and the coalescer.

use axum::{Extension, Router, extract::Request, middleware::map_request};
use futures_util::future::join_all;
use http::Method;
use seawall::prelude::*;
use seawall_testkit::{
    Calls, Logs, eventually,
    http::{Answer, Server},
    ms, secs, spawn_all,
};
use tokio::time::Instant;
use tracing::Level;

use crate::site::{STATUS, get, serve, site};

type Headers = &'static [(&'static str, &'static str)];

const NONE: Headers = &[];
const ADA: Headers = &[("authorization", "ada")];
const BO: Headers = &[("authorization", "bo")];

fn cache() -> HttpCache {
    HttpCache::builder().audience(Audience::Headers).default_ttl(secs(60)).build().unwrap()
}

/// The second request arrives while the first is at the origin.
async fn together(
    server: &Server,
    calls: &Calls,
    path: &str,
    first: Headers,
    second: Headers,
) -> [Answer; 2] {
    let path = format!("{path}&delay=400");
    let leader = tokio::spawn(server.get(&path).headers(first).send());
    eventually("the first arrives", async || calls.count() == 1).await;
    let second = server.get(&path).headers(second).await;
    [leader.await.unwrap(), second]
}

/// Whether the second request gets the first's response: coalesced, from a cold cache, and in turn.
async fn shared(query: &str, first: Headers, second: Headers) -> [bool; 3] {
    let path = format!("/?{query}");
    let coalesced = async {
        let (server, calls) =
            serve(HttpCoalesce::builder().audience(Audience::Headers).build().unwrap().http())
                .await;
        together(&server, &calls, &path, first, second).await;
        calls.count() == 1
    };
    let cold = async {
        let (server, calls) = serve(cache().http()).await;
        together(&server, &calls, &path, first, second).await;
        calls.count() == 1
    };
    let in_turn = async {
        let (server, calls) = serve(cache().http()).await;
        server.get(&path).headers(first).await;
        server.get(&path).headers(second).await;
        calls.count() == 1
    };
    tokio::join!(coalesced, cold, in_turn).into()
}

async fn assert_all(expected: [bool; 3], cases: &[(&'static str, Headers, Headers)]) {
    let found =
        join_all(cases.iter().map(|&(query, first, second)| shared(query, first, second))).await;
    for (case, found) in cases.iter().zip(found) {
        assert_eq!(found, expected, "{case:?}");
    }
}

#[tokio::test]
async fn these_are_shared() {
    assert_all(
        [true; 3],
        &[
            ("", NONE, NONE),
            ("", &[("accept", "a"), ("x-tenant", "1")], &[("x-tenant", "1"), ("accept", "a")]),
            (
                "",
                NONE,
                &[("user-agent", "b"), ("traceparent", "b"), ("x-forwarded-for", "192.0.2.1")],
            ),
            (
                "",
                NONE,
                &[
                    ("cache-control", "no-cache"),
                    ("range", "bytes=0-9"),
                    ("sec-fetch-site", "none"),
                ],
            ),
            ("cache-control=max-age=60", &[("x-user", "ada")], &[("x-user", "bo")]),
            (
                "cache-control=max-age=60&vary=X-User",
                &[("x-user", "ada")],
                &[("x-user", "ada"), ("x-b", "b")],
            ),
            ("cache-control=public,max-age=60", ADA, BO),
            ("cache-control=s-maxage=60", NONE, &[("cookie", "bo")]),
            ("cache-control=max-age=60&status=403", NONE, NONE),
            ("status=404", NONE, NONE),
            ("", NONE, &[("forwarded", "for=192.0.2.1")]),
            ("", &[("host", "a.test")], &[("host", "A.test:80")]),
            (
                "cache-control=max-age=60&content-encoding=gzip",
                &[("accept-encoding", "gzip")],
                &[("accept-encoding", "br, gzip")],
            ),
            // The origin takes no notice of what callers accept.
            ("cache-control=max-age=60&content-encoding=gzip", NONE, NONE),
            ("chunks=3&pause=20", NONE, NONE),
        ],
    )
    .await;
}

#[tokio::test]
async fn these_are_never_shared() {
    assert_all(
        [false; 3],
        &[
            ("cache-control=Private,max-age=60", NONE, NONE),
            ("cache-control=max-age=60&cache-control=no-store", NONE, NONE),
            ("cache-control=public,max-age=60&set-cookie=id=1", NONE, NONE),
            ("cache-control=max-age=60&vary=accept,*", NONE, NONE),
            ("content-type=text/event-stream", NONE, NONE),
            ("cache-control=max-age=60&chunks=1&transfer-encoding=gzip,chunked", NONE, NONE),
            ("cache-control=max-age=60", NONE, &[("upgrade", "websocket")]),
            ("cache-control=max-age=60", ADA, BO),
            ("cache-control=max-age=60", ADA, ADA),
            ("cache-control=max-age=60", ADA, NONE),
            ("cache-control=max-age=60", NONE, &[("cookie", "bo")]),
            ("cache-control=max-age=60", &[("x-api-key", "ada")], NONE),
            ("cache-control=public", ADA, BO),
            ("cache-control=max-age=60", &[("host", "a.test")], &[("host", "b.test")]),
            ("cache-control=max-age=60&vary=x-user", &[("x-user", "")], NONE),
            ("vary=user-agent", &[("user-agent", "a")], &[("user-agent", "b")]),
            ("", &[("x-tenant", "1")], &[("x-tenant", "2")]),
            ("", &[("x-tenant", "1"), ("connection", "x-tenant")], NONE),
            ("", &[("x-forwarded-host", "evil.test")], NONE),
            ("cache-control=s-maxage=60", NONE, &[("forwarded", "for=192.0.2.1;host=evil.test")]),
            ("cache-control=s-maxage=60", &[("x-forwarded-host", "evil.test")], NONE),
            (
                "cache-control=s-maxage=60",
                &[("x-forwarded-proto", "http")],
                &[("x-forwarded-proto", "https")],
            ),
            (
                "cache-control=s-maxage=60",
                &[("x-forwarded-prefix", "/a")],
                &[("x-forwarded-prefix", "/b")],
            ),
            ("cache-control=s-maxage=60", &[("host", "a.test")], &[("host", "a.test:443")]),
            (
                "cache-control=s-maxage=60&content-encoding=gzip",
                &[("accept-encoding", "gzip")],
                NONE,
            ),
            (
                "content-encoding=br",
                &[("accept-encoding", "gzip, br")],
                &[("accept-encoding", "gzip")],
            ),
            ("", &[("accept-language", "de,en;q=0.5")], &[("accept-language", "en,de;q=0.5")]),
            ("", &[("accept", "application/json")], &[("accept", "text/html")]),
            ("cache-control=no-cache", &[("x-user", "ada")], &[("x-user", "bo")]),
            ("status=500", &[("x-user", "ada")], &[("x-user", "bo")]),
            ("status=400", NONE, NONE),
            ("status=401&cache-control=max-age=60", NONE, NONE),
            ("status=429&cache-control=max-age=60", NONE, NONE),
            ("cache-control=max-age=60", &[("range", "bytes=0-0"), (STATUS, "206")], NONE),
            ("cache-control=max-age=60", &[("if-none-match", "\"a\""), (STATUS, "304")], NONE),
        ],
    )
    .await;
}

#[tokio::test]
async fn these_go_to_waiters_and_are_not_stored() {
    assert_all(
        [true, true, false],
        &[
            ("status=500", NONE, NONE),
            ("cache-control=max-age=60&age=60", NONE, NONE),
            ("", &[("cache-control", "no-store")], NONE),
        ],
    )
    .await;
}

#[tokio::test]
async fn these_have_no_lifetime_and_so_are_shared_only_by_a_coalescer() {
    assert_all(
        [true, false, false],
        &[
            ("status=302", NONE, NONE),
            ("cache-control=no-cache", NONE, NONE),
            ("cache-control=no-cache&etag=a", NONE, NONE),
            ("cache-control=no-cache&etag=a", &[("cache-control", "no-store")], NONE),
            ("cache-control=max-age=0", NONE, NONE),
            ("cache-control=max-age=0,stale-if-error=60", NONE, NONE),
            ("expires=0", NONE, NONE),
        ],
    )
    .await;
}

#[tokio::test]
async fn two_users_never_get_each_others_body_or_cookie_and_go_on_in_parallel() {
    for query in ["set-cookie=id=1", "cache-control=max-age=60"] {
        let (server, calls) = serve(cache().http()).await;
        let path = format!("/?{query}&delay=500");
        for _round in 0..2 {
            let answers = spawn_all(
                (0..20).map(|user| server.get(&path).header("cookie", user.to_string()).send()),
            );
            for (user, answer) in answers.await.into_iter().enumerate() {
                assert!(answer.text.ends_with(&format!(" {user}")), "{answer:?}");
            }
        }
        assert_eq!((calls.count(), calls.peak()), (40, 20));
    }
}

#[tokio::test(start_paused = true)]
async fn callers_of_a_busy_page_that_cannot_be_shared_never_wait_for_each_other_again() {
    let service = cache().http().layer(site(&Calls::default()));
    let ask = || service.clone().oneshot(get("/?cache-control=no-store&delay=300"));
    ask().await.unwrap();
    for _round in 0..100 {
        let start = Instant::now();
        join_all([ask(), ask()]).await;
        assert_eq!(start.elapsed(), ms(300));
    }
}

#[tokio::test]
async fn a_stampede_makes_one_call_for_each_variant_even_behind_a_private_leader() {
    let (server, calls) = serve(cache().http()).await;
    let path = "/?cache-control=max-age=60&vary=x-user&delay=300";
    let private = tokio::spawn(server.get(path).headers(ADA).send());
    eventually("the first arrives", async || calls.count() == 1).await;
    for _round in 0..2 {
        let user = |index: usize| (index % 3).to_string();
        let answers =
            spawn_all((0..60).map(|index| server.get(path).header("x-user", user(index)).send()))
                .await;
        assert!(answers.iter().enumerate().all(|(index, answer)| answer.text[2..] == user(index)));
    }
    assert_eq!((&*private.await.unwrap().text, calls.count()), ("1 ada", 1 + 3));
}

#[tokio::test]
async fn a_get_after_a_head_has_its_body() {
    let (server, calls) = serve(cache().http()).await;
    for _round in 0..2 {
        assert_eq!(server.ask(Method::HEAD, "/").await.header("content-length"), "1");
        assert_eq!(server.get("/").await.text, "2");
    }
    assert_eq!(calls.count(), 2);
}

#[tokio::test]
async fn nested_routers_and_queries_have_keys_of_their_own() {
    let nested = site(&Calls::default()).layer(cache().http());
    let server = Server::start(Router::new().nest("/a", nested.clone()).nest("/b", nested)).await;
    for (path, call) in [("/a/x", "1"), ("/b/x", "2"), ("/a/x?x-y=1", "3"), ("/a/x", "1")] {
        assert_eq!(server.get(path).await.text, call);
    }
}

#[tokio::test]
async fn the_lists_of_credentials_and_harmless_headers_can_be_extended() {
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(60))
        .credential_header("x-user")
        .harmless_header("x-colour");
    let mark = map_request(async |mut request: Request| {
        request
            .headers_mut()
            .get_mut("x-secret")
            .into_iter()
            .for_each(|value| value.set_sensitive(true));
        request
    });
    let (server, _) = serve((mark, cache.build().unwrap().http())).await;
    for (path, header, text) in [
        ("/", "x-other", "1"),
        ("/?cache-control=max-age=60", "x-other", "2"),
        ("/?cache-control=max-age=60", "x-user", "3 a"),
        ("/?cache-control=max-age=60", "x-secret", "4"),
    ] {
        assert_eq!(server.get(path).header(header, "a").await.text, text);
    }
    assert_eq!(server.get("/").header("x-other", "a").header("x-colour", "red").await.text, "1");
}

#[tokio::test]
async fn a_partition_gives_each_user_entries_of_their_own() {
    #[derive(Clone)]
    struct User(&'static str);
    let path = "/?cache-control=max-age=60";

    let (server, _) = serve(
        HttpCache::builder()
            .audience(Audience::Headers)
            .partition_by_header("x-user")
            .build()
            .unwrap()
            .http(),
    )
    .await;
    let ask = |user, headers| server.get(path).header("x-user", user).headers(headers);
    for (user, headers, text) in
        [("t", ADA, "1 t ada"), ("t", BO, "2 t bo"), ("u", ADA, "3 u ada"), ("t", ADA, "1 t ada")]
    {
        assert_eq!(ask(user, headers).await.text, text);
    }

    let (cache, calls) = (
        HttpCache::builder().partition_by_extension(|user: &User| user.0).build().unwrap(),
        Calls::default(),
    );
    let as_user =
        |name| Server::start(site(&calls).layer(cache.http()).layer(Extension(User(name))));
    let (ada, bo) = (as_user("ada").await, as_user("bo").await);
    for (server, headers, text) in [(&ada, ADA, "1 ada"), (&bo, BO, "2 bo"), (&ada, ADA, "1 ada")] {
        assert_eq!(server.get(path).header("host", "one.test").headers(headers).await.text, text);
    }
}

#[tokio::test]
async fn a_debug_event_names_the_header_that_split_the_key_and_never_its_value() {
    let logs = Logs::capture(Level::DEBUG);
    let (server, _) = serve(cache().http()).await;
    for tenant in ["secret-1", "secret-2"] {
        server.get("/").header("accept", "*/*").header("x-tenant", tenant).await;
    }
    assert!(
        logs.text().contains("\"x-tenant\"") && !logs.text().contains("secret"),
        "{}",
        logs.text()
    );
}
