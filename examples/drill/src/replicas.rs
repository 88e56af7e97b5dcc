//! Replicas of the app, and the death of one.

use std::{io, net::Ipv4Addr, time::Duration};

use axum::{Router, response::IntoResponse};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use seawall_testkit::Running;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until},
};
use tower::{BoxError, ServiceExt};

use crate::transport::{Client, direct_sender, sender};

/// They stop when this is dropped.
#[derive(Debug)]
pub(crate) struct Replicas {
    pub(crate) urls: Vec<String>,
    _servers: JoinSet<io::Result<()>>,
    /// The last of them.
    doomed: AbortHandle,
    death: Duration,
}

impl Replicas {
    pub(crate) async fn start(
        app: Router,
        count: usize,
        death: Duration,
    ) -> Result<Self, BoxError> {
        let (mut urls, mut servers, mut last) = (Vec::new(), JoinSet::new(), None);
        for _ in 0..count {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            urls.push(format!("http://{}", listener.local_addr()?));
            last = Some(servers.spawn(serve(listener, app.clone())));
        }
        Ok(Self { urls, _servers: servers, doomed: last.ok_or("there are no replicas")?, death })
    }

    /// A client for each replica, with nothing in between.
    pub(crate) fn direct_clients(&self) -> Vec<Client> {
        // Losing this one is intended, so it is an error for the caller and not a broken run.
        let doomed = direct_sender().map_result(|result| {
            Ok::<_, BoxError>(result.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response()))
        });
        let survivors = self.urls.iter().skip(1).map(|_| direct_sender());
        let senders = survivors.chain([sender(doomed)]);
        self.urls.iter().zip(senders).map(|(url, sender)| Client::http(url, sender)).collect()
    }

    pub(crate) fn schedule_death(&self, started: Instant) -> Running {
        let (doomed, due) = (self.doomed.clone(), started + self.death);
        Running::spawn(async move {
            sleep_until(due).await;
            doomed.abort();
        })
    }
}

/// Unlike `axum::serve` this owns its connections, so aborting it closes them as a crash would.
async fn serve(listener: TcpListener, app: Router) -> io::Result<()> {
    let (app, mut connections) = (TowerToHyperService::new(app), JoinSet::new());
    loop {
        let stream = TokioIo::new(listener.accept().await?.0);
        connections.spawn(http1::Builder::new().serve_connection(stream, app.clone()));
    }
}
