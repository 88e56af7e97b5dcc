//! The HTTP cache above a client that adds headers and follows redirects unseen.

use std::future::pending;

use axum::{Router, response::Redirect, routing::get};
use http::{HeaderMap, HeaderName, StatusCode, header::AUTHORIZATION};
use seawall::{http::NotShared, prelude::*};
use seawall_testkit::{Calls, eventually, ms, spawn_all};
use tokio::time::sleep;

use crate::{Api, guarded, text};

/// Answers with the number of the call, and these headers.
fn counter(calls: &Calls, headers: &[(&'static str, &'static str)]) -> Router {
    let field = |(name, value): &(&'static str, &str)| {
        (HeaderName::from_static(name), value.parse().unwrap())
    };
    let (calls, headers) = (calls.clone(), headers.iter().map(field).collect::<HeaderMap>());
    Router::new().fallback(async move || (headers, calls.enter().number.to_string()))
}

#[tokio::test]
async fn callers_share_one_load_and_a_hit_has_its_url() {
    let headers = [("cache-control", "public, max-age=600"), ("vary", "accept-encoding")];
    let api = Api::start(counter(&Calls::default(), &headers)).await;
    let routes = Routes::new(Stack::client())
        .route("GET /items/{id}", |stack| stack.cache(HttpCache::builder()));
    let (web, url) = (api.client(&routes.build().unwrap()), api.url("/items/7?full"));
    assert_eq!(spawn_all((0..20).map(|_| text(web.get(&url)))).await, ["1"; 20]);

    let hit = web.get(format!("{url}#top")).send().await.unwrap();
    assert_eq!(
        (hit.url().as_str(), hit.headers()["cache-status"].to_str().unwrap()),
        (&*url, "seawall; hit")
    );
    assert_eq!(text(web.get(api.url("/other"))).await, "2");
    assert_eq!(text(web.put(&url)).await, "3");
    assert_eq!(text(web.get(&url)).await, "4");
}

#[tokio::test]
async fn what_a_redirect_led_to_is_not_stored_for_the_first_url() {
    let app = counter(&Calls::default(), &[("cache-control", "public, max-age=600")]);
    let api = Api::start(app.route("/latest", get(async || Redirect::temporary("/v1")))).await;
    let web = api.client(&Stack::client().cache(HttpCache::builder().public()).build().unwrap());
    for number in ["1", "2"] {
        let response = web.get(api.url("/latest")).send().await.unwrap();
        assert_eq!(response.url().as_str(), api.url("/v1"));
        assert_eq!(response.extensions().get(), Some(&NotShared::Redirected));
        assert_eq!(response.text().await.unwrap(), number);
    }
}

#[tokio::test]
async fn clients_with_default_credentials_never_get_each_others_responses() {
    let whoami = |control: &'static str, vary: &'static str| {
        get(async move |headers: HeaderMap| {
            let user = headers[AUTHORIZATION].to_str().unwrap().to_owned();
            ([("cache-control", control), ("vary", vary)], user)
        })
    };
    let app = Router::new()
        .route("/unsaid", whoami("max-age=600", "accept"))
        .route("/varies", whoami("public, max-age=600", "authorization"));
    let api = Api::start(app).await;
    for cache in [HttpCache::builder(), HttpCache::builder().audience(Audience::Headers)] {
        let stack = Stack::client().cache(cache).build().unwrap();
        for user in ["ann", "bob"] {
            let credentials = HeaderMap::from_iter([(AUTHORIZATION, user.parse().unwrap())]);
            let web = guarded(api.builder().default_headers(credentials), &stack);
            for path in ["/unsaid", "/varies"] {
                assert_eq!(text(web.get(api.url(path))).await, user, "{path}");
            }
        }
    }
}

#[tokio::test]
async fn a_partition_caches_for_each_user() {
    let api = Api::start(counter(&Calls::default(), &[("cache-control", "max-age=600")])).await;
    let cache = HttpCache::builder().partition_by_header("authorization");
    let web = api.client(&Stack::client().cache(cache).build().unwrap());
    for (user, number) in [("ann", "1"), ("bob", "2"), ("ann", "1"), ("bob", "2")] {
        assert_eq!(text(web.get(api.url("/me")).bearer_auth(user)).await, number);
    }
}

#[tokio::test]
async fn a_stale_entry_is_refreshed_by_its_caller_or_under_tower_in_the_background() {
    let calls = Calls::default();
    let api = Api::start(counter(&calls, &[])).await;
    let cache =
        HttpCache::builder().public().default_ttl(ms(20)).stale_while_revalidate(ms(600_000));
    let stack = Stack::client().cache(cache).build().unwrap();
    let (web, client) = (api.client(&stack), api.builder().build().unwrap());
    for number in ["1", "2"] {
        assert_eq!(text(web.get(api.url("/"))).await, number);
        sleep(ms(50)).await;
    }
    let service = stack.reqwest().layer(client.clone());
    let stale = service.execute(client.get(api.url("/")).build().unwrap()).await.unwrap();
    assert_eq!(stale.text().await.unwrap(), "2");
    eventually("it is refreshed", async || calls.count() == 3).await;
}

#[tokio::test]
async fn a_stale_entry_answers_for_a_failure() {
    let calls = Calls::default();
    let once = async move || {
        if calls.enter().number == 1 { Ok("good") } else { Err(StatusCode::BAD_GATEWAY) }
    };
    let api = Api::start(Router::new().fallback(once)).await;
    let cache = HttpCache::builder().public().default_ttl(ms(20)).stale_if_error(ms(600_000));
    let web = api.client(&Stack::builder().cache(cache).build().unwrap());
    assert_eq!(text(web.get(api.url("/"))).await, "good");
    sleep(ms(50)).await;
    let stale = web.get(api.url("/")).send().await.unwrap();
    assert_eq!(stale.headers()["cache-status"], "seawall; hit; detail=stale");
    assert_eq!(stale.text().await.unwrap(), "good");
}

#[tokio::test]
async fn a_waiter_takes_over_from_a_leader_that_leaves() {
    let calls = Calls::default();
    let counted = calls.clone();
    let answer = async move || {
        if counted.enter().number == 1 {
            pending::<()>().await;
        }
        ([("cache-control", "public, max-age=600")], "loaded")
    };
    let api = Api::start(Router::new().fallback(answer)).await;
    let breaker = Breaker::builder().consecutive_failures(1).slow_call(ms(600_000));
    let web =
        api.client(&Stack::builder().cache(HttpCache::builder()).breaker(breaker).build().unwrap());
    let leader = tokio::spawn(text(web.get(api.url("/"))));
    eventually("the leader's call has come", async || calls.count() == 1).await;
    let waiter = tokio::spawn(text(web.get(api.url("/"))));
    sleep(ms(20)).await;
    leader.abort();
    assert_eq!(waiter.await.unwrap(), "loaded");
}

#[tokio::test]
async fn a_response_that_varies_by_a_header_that_the_client_adds_is_not_stored() {
    let echo = async |headers: HeaderMap| {
        let user = headers[AUTHORIZATION].to_str().unwrap().to_owned();
        ([("cache-control", "max-age=600"), ("vary", "authorization")], user)
    };
    let api = Api::start(Router::new().fallback(echo)).await;
    let stack = Stack::client()
        .cache(HttpCache::builder().partition_by_header("x-tenant"))
        .build()
        .unwrap();
    for user in ["ann", "bob"] {
        let defaults = HeaderMap::from_iter([(AUTHORIZATION, user.parse().unwrap())]);
        let web = guarded(api.builder().default_headers(defaults), &stack);
        assert_eq!(text(web.get(api.url("/")).header("x-tenant", "shop")).await, user);
    }
}

#[tokio::test]
async fn a_write_whose_redirect_cannot_be_followed_still_invalidates() {
    let dead = format!("https://127.0.0.1:{}/", seawall_testkit::redis::free_port());
    let page = counter(&Calls::default(), &[("cache-control", "public, max-age=600")]);
    let write = axum::routing::post(async move || Redirect::to(&dead)).get_service(page);
    let api = Api::start(Router::new().route("/", write)).await;
    let web = api.client(&Stack::client().cache(HttpCache::builder()).build().unwrap());
    assert_eq!(text(web.get(api.url("/"))).await, "1");
    assert!(web.post(api.url("/")).send().await.unwrap_err().is_connect());
    assert_eq!(text(web.get(api.url("/"))).await, "2");
}
