//! An origin in this process that gives the responses it is told to, and notes what it is asked.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{Router, body::Body, extract::Request, response::Response};
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use seawall::prelude::*;
use seawall_testkit::{call, http::Answer, ms};
use tokio::time::sleep;

pub(crate) type Fields<'a> = &'a [(&'a str, &'a str)];

pub(crate) const FRESH: (&str, &str) = ("cache-control", "max-age=10");
pub(crate) const TAG: (&str, &str) = ("etag", "\"a\"");
pub(crate) const LONG_AGO: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

/// Each call takes 10 ms. With nothing left to give, it answers `unscripted`.
#[derive(Clone)]
pub(crate) struct Scripted {
    app: Router,
    responses: Arc<Mutex<VecDeque<Response>>>,
    requests: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Scripted {
    pub(crate) fn new() -> Self {
        Self::behind(&HttpCache::builder().audience(Audience::Headers).jitter(0.0).build().unwrap())
    }

    pub(crate) fn behind(cache: &HttpCache) -> Self {
        let mut this =
            Self { app: Router::new(), responses: Arc::default(), requests: Arc::default() };
        let origin = this.clone();
        let handler = async move |request: Request| {
            origin.requests.lock().push(request.headers().clone());
            let response = origin.responses.lock().pop_front();
            sleep(ms(10)).await;
            response.unwrap_or_else(|| Response::new("unscripted".into()))
        };
        this.app = Router::new().fallback(handler).layer(cache.http());
        this
    }

    pub(crate) fn will_give(&self, status: u16, fields: Fields<'_>, text: &'static str) -> &Self {
        let head =
            fields.iter().fold(Response::builder(), |head, field| head.header(field.0, field.1));
        self.will_respond(head.status(status).body(text.into()).unwrap())
    }

    pub(crate) fn will_respond(&self, response: Response) -> &Self {
        self.responses.lock().push_back(response);
        self
    }

    pub(crate) async fn get(&self, fields: Fields<'_>) -> Answer {
        self.ask(Method::GET, "/", fields).await
    }

    /// A plain GET, whose body is left unread.
    pub(crate) async fn head(&self) -> Response {
        call(&self.app, <Request>::default()).await.unwrap()
    }

    pub(crate) async fn ask(&self, method: Method, path: &str, fields: Fields<'_>) -> Answer {
        let head =
            fields.iter().fold(Request::builder(), |head, field| head.header(field.0, field.1));
        let request = head.method(method).uri(path).body(Body::empty()).unwrap();
        Answer::read(call(&self.app, request).await.unwrap()).await.unwrap()
    }

    pub(crate) fn calls(&self) -> usize {
        self.requests.lock().len()
    }

    /// A header of the origin's latest request, or "" if it had none.
    pub(crate) fn was_sent(&self, name: &str) -> String {
        let requests = self.requests.lock();
        requests.last().unwrap().get(name).map_or("", |value| value.to_str().unwrap()).into()
    }
}

/// By the wall clock, which does not pause.
pub(crate) fn ago(time: Duration) -> String {
    httpdate::fmt_http_date(SystemTime::now() - time)
}
