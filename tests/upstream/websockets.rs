//! WebSockets behind a stack: an axum app's own, and those that a proxy tunnels.

use std::{fs, net::SocketAddr};

use axum::{
    Extension, Router,
    extract::ws::WebSocketUpgrade,
    routing::{MethodRouter, get},
};
use futures_util::{SinkExt, StreamExt};
use seawall::{
    balance::Tls,
    http::{Proxy, UpgradePermit},
    prelude::*,
};
use seawall_testkit::{eventually, http::Server, redis::free_port, tls::Authority};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::nginx::nginx_in;

fn echo(keeps_permit: bool) -> MethodRouter {
    get(async move |upgrade: WebSocketUpgrade| {
        let permit = keeps_permit.then(UpgradePermit::new);
        let extension = permit.clone().map(Extension);
        let response = upgrade.on_upgrade(async move |mut socket| {
            let _permit = permit;
            while let Some(Ok(message)) = socket.recv().await {
                _ = socket.send(message).await;
            }
        });
        (extension, response)
    })
}

/// A socket that has echoed a message, or `None` if it was refused.
async fn open(address: SocketAddr, path: &str) -> Option<WebSocketStream<TcpStream>> {
    let stream = TcpStream::connect(address).await.unwrap();
    let (mut socket, _) = client_async(format!("ws://{address}{path}"), stream).await.ok()?;
    socket.send("hello".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "hello".into());
    Some(socket)
}

#[tokio::test]
async fn a_socket_holds_its_permit_if_its_handler_keeps_one() {
    let stack = Stack::server().bulkhead(Bulkhead::max_concurrent(1)).build().unwrap();
    let app = Router::new().route("/kept", echo(true)).route("/free", echo(false));
    let (server, bulkhead) =
        (Server::start(app.layer(stack.http())).await, stack.bulkhead().unwrap());

    let _free = open(server.address, "/free").await.unwrap();
    assert_eq!(bulkhead.in_flight(), 0);
    let kept = open(server.address, "/kept").await.unwrap();
    assert_eq!(bulkhead.in_flight(), 1);
    assert!(open(server.address, "/kept").await.is_none());
    drop(kept);
    eventually("it is given back", async || bulkhead.in_flight() == 0).await;
}

#[tokio::test]
async fn a_proxy_tunnels_to_nginx_over_tls() {
    let origin = Server::start(Router::new().route("/", echo(false))).await;
    let (authority, folder, port) =
        (Authority::named("private"), TempDir::new().unwrap(), free_port());
    let identity = authority.issue("127.0.0.1");
    fs::write(folder.path().join("own"), identity.certificate + &identity.key).unwrap();
    let site = format!(
        "server {{ listen 127.0.0.1:{port} ssl http2; ssl_certificate own; ssl_certificate_key own;
            location / {{ proxy_pass {}; proxy_http_version 1.1;
                proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }} }}",
        origin.url("")
    );
    let _nginx = nginx_in(folder, "", &site).await;

    let tls = Tls::builder().ca_pem(authority.pem()).build().unwrap();
    let replicas =
        Balancer::least_loaded().tls(tls).over_urls([format!("https://127.0.0.1:{port}")]);
    let stack = Stack::client().bulkhead(Bulkhead::max_concurrent(8)).build().unwrap();
    let proxy = Proxy::new().websockets();
    let service = proxy.layer(stack.http().layer(replicas.unwrap().http().service()));
    let front = Server::start(Router::new().fallback_service(service)).await;

    let socket = open(front.address, "/").await.unwrap();
    assert_eq!(stack.bulkhead().unwrap().in_flight(), 1);
    drop(socket);
    proxy.tunnels_closed().await;
    assert_eq!(stack.bulkhead().unwrap().in_flight(), 0);
}
