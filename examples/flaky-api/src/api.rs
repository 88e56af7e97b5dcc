//! An HTTPS API on loopback, with a certificate of its own making.

#![allow(deprecated, reason = "ring builds in seconds, and is the provider that seawall uses")]

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::{Router, http::StatusCode, routing::get};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::{ServerConfig, crypto::ring};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// `/price` fails one call in three, and `/down` fails them all.
fn routes() -> Router {
    let calls = Arc::new(AtomicU32::new(0));
    let price = async move || match calls.fetch_add(1, Relaxed) % 3 {
        0 => Err(StatusCode::BAD_GATEWAY),
        _ => Ok("42"),
    };
    let down = async || StatusCode::INTERNAL_SERVER_ERROR;
    Router::new().route("/price", get(price)).route("/down", get(down))
}

/// Gives its base URL, and the certificate to trust.
pub(crate) async fn start() -> anyhow::Result<(String, reqwest::Certificate)> {
    // reqwest's default features would bring a provider.
    _ = ring::default_provider().install_default();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let (certificate, key) = (identity.cert.der().clone(), identity.signing_key.into());
    let trusted = reqwest::Certificate::from_der(&certificate)?;
    let config =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key)?;
    let (acceptor, app) = (TlsAcceptor::from(Arc::new(config)), routes());

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (accepting, app) = (acceptor.accept(stream), TowerToHyperService::new(app.clone()));
            tokio::spawn(async move {
                let stream = TokioIo::new(accepting.await?);
                anyhow::Ok(http1::Builder::new().serve_connection(stream, app).await?)
            });
        }
    });
    Ok((url, trusted))
}
