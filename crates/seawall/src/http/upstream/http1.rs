//! The HTTP/1 connections to one address.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderName, Request, Response};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use tower::BoxError;

use super::{client::AnyBody, connector::Connector};
use crate::http::cache::list;

static KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
/// Less than the minute for which many servers and cloud balancers keep an idle connection.
const USUAL_IDLE: Duration = Duration::from_secs(50);
/// How long before the server closes a connection it is retired, so that no request crosses the close.
const MARGIN: Duration = Duration::from_secs(1);
const MAX_FIELDS: usize = 1024;

pub(super) struct Http1Pool {
    connector: Connector,
    /// hyper-util fixes a pool's idle time, so a shorter one takes a new pool.
    pool: ArcSwap<(Duration, Client<Connector, AnyBody>)>,
}

impl Http1Pool {
    pub(super) fn new(connector: Connector) -> Self {
        Self { pool: ArcSwap::new(pool(&connector, USUAL_IDLE)), connector }
    }

    pub(super) async fn send(
        &self,
        request: Request<AnyBody>,
    ) -> Result<Response<Incoming>, BoxError> {
        let sending = self.pool.load().1.request(request);
        let response = sending.await?;
        let idle = announced_timeout(response.headers()).map(|time| time - MARGIN.min(time / 2));
        if let Some(idle) = idle.filter(|idle| *idle < self.pool.load().0) {
            self.pool.store(pool(&self.connector, idle));
        }
        Ok(response)
    }
}

fn pool(connector: &Connector, idle: Duration) -> Arc<(Duration, Client<Connector, AnyBody>)> {
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(idle).http1_max_headers(MAX_FIELDS);
    Arc::new((idle, builder.build(connector.clone())))
}

fn announced_timeout(headers: &HeaderMap) -> Option<Duration> {
    list(headers, &KEEP_ALIVE).find_map(|parameter| {
        let (name, seconds) = str::from_utf8(parameter).ok()?.split_once('=')?;
        let seconds = seconds.trim().trim_matches('"').parse().ok()?;
        name.trim().eq_ignore_ascii_case("timeout").then_some(Duration::from_secs(seconds))
    })
}
