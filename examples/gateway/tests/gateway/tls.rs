//! The gateway in front of `https://` upstreams.

use std::{fs, process::Command};

use axum::Router;
use seawall_testkit::{
    eventually,
    grpc::{Probe, ProbeClient, ProbeServer, Script, channel_to},
    tls::{Authority, TlsServer},
};
use tempfile::TempDir;

use crate::process::{Gateway, PROGRAM};

#[tokio::test]
async fn it_trusts_the_systems_roots_and_no_others_for_http_and_grpc() {
    let (authority, stranger) = (Authority::named("trusted"), Authority::named("unknown"));
    let grpc = tonic::service::Routes::new(ProbeServer::new(Probe::default())).into_axum_router();
    let app = grpc.route("/", axum::routing::get(async || "ok"));
    let origin = TlsServer::start(app, authority.issue("127.0.0.1").server(None)).await;

    let gateway = Gateway::over_urls(&[origin.url("")], "", &authority.pem()).await;
    assert_eq!(gateway.get("/").await.text, "ok");
    let echo = ProbeClient::new(channel_to(gateway.address)).unary(Script::saying("hello")).await;
    assert_eq!(echo.unwrap().into_inner().text, "hello");

    let gateway = Gateway::over_urls(&[origin.url("")], "", &stranger.pem()).await;
    assert_eq!(gateway.get("/").await.status, 502);
}

#[tokio::test]
async fn its_file_names_an_authority_a_client_certificate_and_a_server_name() {
    let (authority, folder) = (Authority::named("private"), TempDir::new().unwrap());
    let server = authority.issue("shop.internal").server(Some(&authority));
    let origin = TlsServer::start(Router::new().fallback(async || "ok"), server).await;
    let client = authority.issue("gateway");
    let [ca, certificate, key] = ["ca", "certificate", "key"].map(|name| folder.path().join(name));
    for (path, text) in
        [(&ca, authority.pem()), (&certificate, client.certificate), (&key, client.key)]
    {
        fs::write(path, text).unwrap();
    }
    let tables = format!(
        "[balancer]\nhealth_path = '/health'\n[balancer.tls]\nca_file = {ca:?}
         identity_files = [{certificate:?}, {key:?}]\nserver_name = 'shop.internal'"
    );
    let gateway = Gateway::over_urls(&[origin.url("")], &tables, "").await;
    eventually("it answers", async || gateway.get("/").await.text == "ok").await;
}

#[test]
fn a_check_names_what_is_wrong_with_tls() {
    let folder = TempDir::new().unwrap();
    let (file, empty) = (folder.path().join("gateway.toml"), folder.path().join("empty"));
    fs::write(&empty, "").unwrap();
    let cases = [
        ("https", "", "the system has no root certificates"),
        (
            "https",
            "ca_file = 'missing.pem'",
            r#"`balancer.tls.ca_file`: "missing.pem" cannot be read"#,
        ),
        (
            "https",
            "identity_files = ['one']",
            "`balancer.tls.identity_files`: must be a certificate",
        ),
        ("https", "verify = false", "verify"),
        ("http", "server_name = 'shop.internal'", "no upstream is `https://`"),
    ];
    for (scheme, keys, expected) in cases {
        let text = format!(
            "listen = '127.0.0.1:0'\nupstreams = ['{scheme}://127.0.0.1:1']\n[balancer.tls]\n{keys}"
        );
        fs::write(&file, text).unwrap();
        let mut check = Command::new(PROGRAM);
        check.env("SSL_CERT_FILE", &empty).env_remove("SSL_CERT_DIR").current_dir(&folder);
        let output = check.arg("--check").arg(&file).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(expected), "{keys}: {said}");
    }
}
