//! `https://` upstreams, under a made-up authority.

use std::{error::Error, fs, sync::Arc};

use axum::{Router, body::Body, extract::Request, routing::get};
use http::{StatusCode, Version};
use seawall::{
    Rejection,
    balance::{EndpointState, HealthCheck, Tls, TlsBuilder, Upstream},
    prelude::*,
};
use seawall_testkit::{
    call, eventually,
    grpc::{Probe, ProbeClient, ProbeServer, Script, drain},
    http::{Answer, listen},
    ms, secs,
    tls::{Authority, TlsServer},
};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use crate::nginx::nginx_in;

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

fn trusting(authority: &Authority) -> TlsBuilder {
    Tls::builder().ca_pem(authority.pem())
}

async fn version(request: Request) -> String {
    format!("{:?}", request.version())
}

fn app() -> Router {
    Router::new().fallback(version)
}

fn request(version: Version, host: &str) -> Request {
    Request::get("/").version(version).header("host", host).body(Body::empty()).unwrap()
}

/// The response's text, or the rejection.
async fn ask(url: &str, tls: TlsBuilder, request: Request) -> Result<String, Rejection> {
    let upstream = Upstream::with_tls(url, &tls.build().unwrap()).unwrap();
    let mut response = call(&upstream, request).await.unwrap();
    response.extensions_mut().remove::<Rejection>().map_or(Ok(()), Err)?;
    Ok(Answer::read(response).await.unwrap().text)
}

#[track_caller]
fn assert_unreachable(result: Result<String, Rejection>, cause: &str) {
    let Err(why @ Rejection::Unreachable(_)) = &result else { panic!("{result:?}") };
    assert!(why.source().unwrap().to_string().contains(cause), "{why:?} lacks {cause:?}");
}

#[tokio::test]
async fn each_version_is_agreed_by_alpn_and_grpc_works() {
    let authority = Authority::named("private");
    let grpc = tonic::service::Routes::new(ProbeServer::new(Probe::default())).into_axum_router();
    let app = grpc.route("/", get(version));
    let server = TlsServer::start(app, authority.issue("127.0.0.1").server(None)).await;
    for version in VERSIONS {
        let answer = ask(&server.url(""), trusting(&authority), request(version, "any.test")).await;
        assert_eq!(answer, Ok(format!("{version:?}")));
    }
    let tls = trusting(&authority).build().unwrap();
    let replicas = Balancer::least_loaded().tls(tls).over_urls([server.url("")]).unwrap();
    let mut client = ProbeClient::new(replicas.http().service());
    assert_eq!(
        drain(client.download(Script::default().messages(3)).await).await,
        (3, tonic::Code::Ok)
    );
}

#[tokio::test]
async fn a_version_that_the_server_does_not_offer_is_not_its_failure() {
    let authority = Authority::named("private");
    let cases: [(&[&str], _); 3] =
        [(&["h2"], Version::HTTP_11), (&["http/1.1"], Version::HTTP_2), (&[], Version::HTTP_2)];
    for (offered, version) in cases {
        let mut config = authority.issue("127.0.0.1").server(None);
        config.alpn_protocols = offered.iter().map(|name| name.as_bytes().into()).collect();
        let server = TlsServer::start(app(), config).await;
        let answer = ask(&server.url(""), trusting(&authority), request(version, "a.test")).await;
        assert!(matches!(answer, Err(Rejection::Unsendable(_))), "{offered:?}: {answer:?}");
    }
}

#[tokio::test]
async fn a_bad_certificate_is_refused_with_its_cause_whatever_host_the_caller_names() {
    let (authority, stranger) = (Authority::named("private"), Authority::named("unknown"));
    let cases = [
        (stranger.issue("127.0.0.1"), "UnknownIssuer"),
        (authority.issue_expired("127.0.0.1"), "expired"),
        (authority.issue("other.test"), "not valid for name \"127.0.0.1\""),
    ];
    for (identity, cause) in cases {
        let server = TlsServer::start(app(), identity.server(None)).await;
        for version in VERSIONS {
            let mut request = request(version, "other.test");
            *request.uri_mut() = "https://other.test/".parse().unwrap();
            assert_unreachable(ask(&server.url(""), trusting(&authority), request).await, cause);
        }
    }
}

#[tokio::test]
async fn a_client_certificate_is_sent_and_its_lack_is_named() {
    let authority = Authority::named("private");
    let server =
        TlsServer::start(app(), authority.issue("127.0.0.1").server(Some(&authority))).await;
    let client = authority.issue("client");
    for version in VERSIONS {
        let known = trusting(&authority).identity_pem(&*client.certificate, &*client.key);
        assert!(ask(&server.url(""), known, request(version, "a.test")).await.is_ok());
        let unknown = ask(&server.url(""), trusting(&authority), request(version, "a.test")).await;
        assert_unreachable(unknown, "CertificateRequired");
    }
}

#[tokio::test]
async fn dns_and_health_checks_verify_the_name_and_not_the_address() {
    let authority = Authority::named("private");
    let follow = async |name| {
        let app = Router::new().route("/", get(async || "ok"));
        let server = TlsServer::start(app, authority.issue(name).server(None)).await;
        let tls = trusting(&authority).build().unwrap();
        let replicas = Balancer::least_loaded().tls(tls).build::<Upstream>().unwrap();
        let url = format!("https://localhost:{}", server.address.port());
        replicas.follow_dns(&url, secs(60)).await.unwrap();
        let response = call(&replicas.http().service(), request(Version::HTTP_11, name)).await;
        (response.unwrap().status(), replicas, server)
    };
    assert_eq!(follow("127.0.0.1").await.0, StatusCode::BAD_GATEWAY);
    let (status, replicas, server) = follow("localhost").await;
    assert_eq!(status, StatusCode::OK);

    let impostor = TlsServer::start(app(), authority.issue("other.test").server(None)).await;
    let tls = trusting(&authority).build().unwrap();
    replicas.insert("impostor", Upstream::with_tls(&impostor.url(""), &tls).unwrap());
    replicas.check(HealthCheck::path("/").host("other.test").every(ms(500))).unwrap();
    let healthy = || {
        let all = replicas.endpoints().into_iter();
        all.filter(|it| it.state == EndpointState::Active).map(|it| it.name).collect::<Vec<_>>()
    };
    let expected = [server.address.to_string()];
    eventually("only the true server is healthy", async || healthy() == expected).await;
}

#[tokio::test]
async fn a_write_is_not_lost_to_a_connection_that_was_closed_while_idle() {
    let authority = Authority::named("private");
    let acceptor = TlsAcceptor::from(Arc::new(authority.issue("127.0.0.1").server(None)));
    let (listener, address) = listen().await;
    let tls = trusting(&authority).build().unwrap();
    let upstream = Upstream::with_tls(&format!("https://{address}"), &tls).unwrap();
    let answer_one = async || {
        let mut stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        stream.get_ref().0.set_nodelay(true).unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        stream
    };
    for _ in 0..20 {
        let write = call(&upstream, Request::post("/").body(Body::empty()).unwrap());
        let server = async { tokio::time::timeout(secs(20), answer_one()).await };
        let (response, stream) = tokio::join!(write, server);
        assert_eq!(response.unwrap().status(), 204);
        // The next call comes before the runtime has heard of this.
        stream.unwrap().shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn nginx_takes_both_versions_and_a_client_certificate_from_files() {
    let (authority, folder) = (Authority::named("private"), TempDir::new().unwrap());
    let (server, client) = (authority.issue("shop.internal"), authority.issue("client"));
    let write = |name: &str, text: String| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let (ca, own) =
        (write("ca", authority.pem()), write("client", client.certificate + &client.key));
    write("server", server.certificate + &server.key);
    let directives =
        "ssl_certificate server; ssl_certificate_key server; ssl_client_certificate ca;
        ssl_verify_client on;";
    let (nginx, _folder) = nginx_in(folder, "ssl http2", directives).await;
    let url = nginx.url().replace("http:", "https:");
    let tls = || Tls::builder().ca_file(&ca).server_name("shop.internal");
    for version in VERSIONS {
        let known =
            ask(&url, tls().identity_files(&own, &own), request(version, "shop.internal")).await;
        assert_eq!(known.unwrap(), "ok");
        let unknown = ask(&url, tls(), request(version, "shop.internal")).await;
        assert!(unknown.unwrap().contains("No required SSL certificate"));
    }
}

#[test]
fn bad_settings_are_named_and_no_key_is_shown() {
    let authority = Authority::named("private");
    let (one, other) = (authority.issue("one"), authority.issue("other"));
    let garbled = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let identity =
        |certificate: &str, key: &str| trusting(&authority).identity_pem(certificate, key);
    let cases = [
        (Tls::builder().ca_file("missing.pem"), "ca_file", "\"missing.pem\" cannot be read"),
        (Tls::builder().ca_pem(&*one.key), "ca_pem", "has no certificate"),
        (Tls::builder().ca_pem(garbled), "ca_pem", "has a bad certificate"),
        (Tls::builder().system_roots(false), "system_roots", "no certificate authority"),
        (
            identity(&one.certificate, &one.certificate),
            "identity_pem",
            "no unencrypted private key",
        ),
        (identity(&one.certificate, &other.key), "identity_pem", "does not fit the certificate"),
        (trusting(&authority).server_name("a b"), "server_name", "is not a name"),
    ];
    for (builder, setting, problem) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), setting);
        assert!(
            error.to_string().contains(problem) && !error.to_string().contains("BEGIN"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_get_is_sent_again_when_the_server_hangs_up_without_a_word() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let authority = seawall_testkit::tls::Authority::named("test authority");
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(
        authority.issue("127.0.0.1").server(None),
    ));
    let (listener, address) = seawall_testkit::http::listen().await;
    let _server = seawall_testkit::Running::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut stream = acceptor.accept(socket).await.unwrap();
            _ = stream.read(&mut [0; 4096]).await;
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
            stream.flush().await.unwrap();
            _ = stream.read(&mut [0; 4096]).await;
        }
    });
    let tls = seawall::balance::Tls::builder().ca_pem(authority.pem()).build().unwrap();
    let balancer =
        Balancer::least_loaded().tls(tls).over_urls([format!("https://{address}")]).unwrap();
    for _ in 0..3 {
        let request = http::Request::new(axum::body::Body::empty());
        assert_eq!(
            seawall_testkit::call(&balancer.http().service(), request).await.unwrap().status(),
            200
        );
    }
}
