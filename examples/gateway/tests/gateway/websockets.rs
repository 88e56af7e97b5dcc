//! WebSockets through the gateway.

use axum::{Router, extract::ws::WebSocketUpgrade, routing::get};
use futures_util::{SinkExt, StreamExt};
use http::HeaderMap;
use seawall_testkit::{
    eventually,
    http::Server,
    ms, secs,
    tls::{Authority, TlsServer},
};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{Error, Message},
};

use crate::process::Gateway;

type Socket = WebSocketStream<TcpStream>;

/// `/echo` echoes until it is told "bye". `/upgrade` says what it was asked to upgrade to.
fn app() -> Router {
    let echo = async |upgrade: WebSocketUpgrade| {
        let response = upgrade.on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await
                && message != "bye".into()
            {
                _ = socket.send(message).await;
            }
        });
        ([("cache-control", "public, max-age=600")], response)
    };
    let asked = async |headers: HeaderMap| format!("{:?}", headers.get("upgrade"));
    let unasked = async || (http::StatusCode::SWITCHING_PROTOCOLS, [("upgrade", "websocket")]);
    Router::new()
        .route("/echo", get(echo))
        .route("/upgrade", get(asked))
        .route("/unasked", get(unasked))
}

async fn open(gateway: &Gateway) -> Result<Socket, Error> {
    let stream = TcpStream::connect(gateway.address).await.unwrap();
    Ok(client_async(format!("ws://{}/echo", gateway.address), stream).await?.0)
}

async fn assert_echoes(socket: &mut Socket, message: impl Into<Message>) {
    let message = message.into();
    socket.send(message.clone()).await.unwrap();
    assert!(timeout(secs(20), socket.next()).await.unwrap().unwrap().unwrap() == message);
}

#[tokio::test]
async fn no_timeout_or_cache_cuts_or_shares_a_tunnel_with_or_without_tls() {
    let authority = Authority::named("trusted");
    let plain = Server::start(app()).await;
    let secure = TlsServer::start(app(), authority.issue("127.0.0.1").server(None)).await;
    let tables = "idle_timeout = '2s'\ncache = { audience = 'public', default_ttl = '1h' }\nretry = {}
        breaker = {}\ntimeout = { response = '2s', overall = '2s', body_idle = '1s', body_total = '2s' }";
    let check = async |url| {
        let gateway = Gateway::over_urls(&[url], tables, &authority.pem()).await;
        let (one, other) = tokio::join!(open(&gateway), open(&gateway));
        let (mut one, mut other) = (one.unwrap(), other.unwrap());
        sleep(ms(2500)).await;
        assert_echoes(&mut one, "one").await;
        assert_echoes(&mut other, vec![7; 1 << 20]).await;
        assert_echoes(&mut one, "one again").await;
    };
    tokio::join!(check(plain.url("")), check(secure.url("")));
}

#[tokio::test]
async fn a_tunnel_holds_its_permit_until_either_side_closes() {
    let origin = Server::start(app()).await;
    let tables = "bulkhead = { max_concurrent = 1, reader_idle = '10ms' }";
    let gateway = Gateway::start(origin.address, tables).await;
    for server_closes in [false, true] {
        let mut socket = open(&gateway).await.unwrap();
        sleep(ms(100)).await;
        assert!(
            matches!(open(&gateway).await, Err(Error::Http(refusal)) if refusal.status() == 503)
        );
        if server_closes {
            // This caller keeps its own end open.
            socket.send("bye".into()).await.unwrap();
        } else {
            socket.get_mut().shutdown().await.unwrap();
        }
        eventually("it is given back", async || gateway.get("/upgrade").await.status == 200).await;
    }

    let gateway =
        Gateway::start(origin.address, "bulkhead = { max_concurrent = 1, release = 'at_head' }")
            .await;
    let _first = open(&gateway).await.unwrap();
    assert_echoes(&mut open(&gateway).await.unwrap(), "second").await;
}

#[tokio::test]
async fn nothing_but_a_websocket_that_was_asked_for_is_tunnelled() {
    let origin = Server::start(app()).await;
    let gateway = Gateway::start(origin.address, "").await;
    let ask = |protocol| {
        gateway.get("/upgrade").header("connection", "upgrade").header("upgrade", protocol)
    };
    assert_eq!(ask("h2c").await.text, "None");
    assert_eq!(ask("h2c, websocket").await.text, r#"Some("websocket")"#);
    assert_eq!(gateway.get("/unasked").await.status, 502);
}

#[tokio::test]
async fn a_shutdown_waits_for_tunnels_but_not_for_ever() {
    let origin = Server::start(app()).await;
    let mut gateway = Gateway::start(origin.address, "drain_timeout = '1h'").await;
    let mut socket = open(&gateway).await.unwrap();
    gateway.signal("TERM", "draining").await;
    sleep(ms(100)).await;
    assert_echoes(&mut socket, "still here").await;
    drop(socket);
    assert!(timeout(secs(20), gateway.child.wait()).await.unwrap().unwrap().success());

    let mut gateway = Gateway::start(origin.address, "drain_timeout = '100ms'").await;
    let _socket = open(&gateway).await.unwrap();
    gateway.signal("TERM", "were cut").await;
    assert!(timeout(secs(20), gateway.child.wait()).await.unwrap().unwrap().success());
}
