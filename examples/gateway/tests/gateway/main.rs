//! The gateway, started from a file, in front of real origins.

mod process;
mod soak;
mod tls;
mod websockets;

use std::{fs, iter::repeat_with, process::Command};

use axum::{
    Router,
    extract::Request,
    routing::{any, get},
};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;
use seawall_testkit::{
    Calls,
    grpc::{GrpcServer, ProbeClient, Script, channel_to, code, drain},
    http::{Answer, Feed, Server, listen},
    ms, spawn_all,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::sleep,
};
use tonic::Code;

use self::process::{Gateway, PROGRAM, ask};

async fn origin(calls: &Calls) -> Server {
    let (item, broken) = (calls.clone(), calls.clone());
    let item = async move || {
        let call = item.enter();
        sleep(ms(50)).await;
        call.number.to_string()
    };
    let broken =
        async move || (StatusCode::INTERNAL_SERVER_ERROR, broken.enter().number.to_string());
    let headers = async |request: Request| {
        ([("connection", "x-hop"), ("x-hop", "1")], format!("{:?}", request.headers()))
    };
    let echo = async |request: Request| ([("trailer", "x-sum")], request.into_body());
    let app = Router::new()
        .route("/item", get(item))
        .route("/broken", get(broken))
        .route("/headers", get(headers))
        .route("/length", any(async |text: String| text.len().to_string()))
        .route("/echo", any(echo));
    Server::start(app).await
}

#[tokio::test]
async fn it_protects_an_http_origin_and_shows_what_it_did() {
    let calls = Calls::default();
    let origin = origin(&calls).await;
    let tables = "cache.default_ttl = '1h'\nbreaker = { consecutive_failures = 3, open_for = '1h' }
                  fallback = { status = 200, body = '[]' }";
    let gateway = Gateway::start(origin.address, tables).await;

    let answers = spawn_all((0..30).map(|_| gateway.get("/item").send())).await;
    assert!(answers.iter().all(|answer| answer.text == "1"));
    for _ in 0..10 {
        let answer = gateway.get("/broken").send().await;
        assert_eq!((&*answer.text, answer.header("content-type")), ("[]", "application/json"));
    }
    assert_eq!(calls.count(), 1 + 3);

    let metrics = ask(gateway.admin, Method::GET, "/metrics").send().await.text;
    assert!(metrics.contains(r#"seawall_rejected_total{layer="breaker",cause="circuit_open"} 7"#));
    let snapshot = ask(gateway.admin, Method::GET, "/").send().await.text;
    let snapshot: serde_json::Value = serde_json::from_str(&snapshot).unwrap();
    assert_eq!(snapshot["breaker"]["state"], "open");
    assert_eq!(snapshot["balancer"]["endpoints"][0]["name"], origin.url(""));
}

#[tokio::test]
async fn it_protects_a_tonic_origin() {
    let origin = GrpcServer::bare().await;
    let tables =
        "breaker = { consecutive_failures = 2, open_for = '1h' }\n[bulkhead]\n[cache]\n[retry]";
    let gateway = Gateway::start(origin.address, tables).await;
    let mut client = ProbeClient::new(channel_to(gateway.address));

    assert_eq!(client.unary(Script::saying("hi")).await.unwrap().into_inner().text, "hi");
    let failing = Script::ending(Code::Internal).messages(3);
    for _ in 0..2 {
        assert_eq!(drain(client.download(failing.clone()).await).await, (3, Code::Internal));
    }
    assert_eq!(code(&client.unary(Script::saying("hi")).await), Code::Unavailable);
    assert_eq!(origin.calls.count(), 3);
}

#[tokio::test]
async fn it_keeps_the_host_and_strips_hop_by_hop_headers() {
    let origin = origin(&Calls::default()).await;
    let gateway = Gateway::start(origin.address, "").await;
    let sent = [
        ("host", "shop.example"),
        ("connection", "X-Hop, Host"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("x-forwarded-for", "192.0.2.1"),
    ];
    let answer = gateway.get("/headers").headers(&sent).send().await;
    let mut seen: Vec<_> = answer.text.trim_matches(['{', '}']).split(", \"").collect();
    seen.sort_by_key(|field| field.trim_start_matches('"'));
    assert_eq!(
        seen.join(" ").replace('"', ""),
        "host: shop.example x-forwarded-for: 192.0.2.1, 127.0.0.1"
    );
    assert!(!answer.headers.contains_key("x-hop"));
    let two_hosts = gateway.get("/headers").headers(&[("host", "a"), ("host", "b")]);
    assert_eq!(two_hosts.send().await.status, 400);
}

#[tokio::test]
async fn it_streams_both_ways_with_trailers_and_drains_on_sigterm() {
    let origin = origin(&Calls::default()).await;
    let mut gateway = Gateway::start(origin.address, "[cache]\n[retry]\n[bulkhead]").await;
    let (feed, body) = Feed::new();
    feed.send("first");
    let ask =
        gateway.ask(Method::PUT, "/echo").headers(&[("te", "trailers"), ("trailer", "x-sum")]);
    let mut response = ask.body(body).head().await;
    assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "first");

    gateway.signal("TERM", "draining").await;
    assert!(TcpStream::connect(gateway.address).await.is_err());
    feed.send("last");
    feed.finish_with(HeaderMap::from_iter([("x-sum".parse().unwrap(), 9.into())]));
    let rest = Answer::read(response).await.unwrap();
    assert_eq!((&*rest.text, rest.trailers["x-sum"].as_bytes()), ("last", &b"9"[..]));
    assert!(gateway.child.wait().await.unwrap().success());
}

#[tokio::test]
async fn an_upstream_that_cannot_be_reached_is_a_502() {
    let (_, closed) = listen().await;
    let gateway = Gateway::start(closed, "").await;
    assert_eq!(gateway.get("/").send().await.status, 502);
    let metrics = ask(gateway.admin, Method::GET, "/metrics").send().await.text;
    assert!(metrics.contains(r#"seawall_rejected_total{layer="balancer",cause="unreachable"} 1"#));
}

#[tokio::test]
async fn a_malformed_body_is_the_callers_fault() {
    let origin = origin(&Calls::default()).await;
    for tables in ["", "[retry]\n[timeout]\n[fallback]\nfor_writes_too = true"] {
        let gateway = Gateway::start(origin.address, tables).await;
        let mut stream = TcpStream::connect(gateway.address).await.unwrap();
        let request = "PUT /length HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n";
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut status = String::new();
        BufReader::new(stream).read_line(&mut status).await.unwrap();
        assert_eq!(status, "HTTP/1.1 400 Bad Request\r\n", "{tables}");
        let metrics = ask(gateway.admin, Method::GET, "/metrics").send().await.text;
        assert!(metrics.contains(r#"{layer="balancer",cause="upload_broken"} 1"#), "{metrics}");
    }
}

#[tokio::test]
async fn small_and_large_responses_arrive_whole() {
    let origin = origin(&Calls::default()).await;
    let gateway = Gateway::start(origin.address, "").await;
    let mut rng = fastrand::Rng::with_seed(1);
    for length in [1, 3_900, 4_096, 1 << 20] {
        let text: String = repeat_with(|| rng.alphanumeric()).take(length).collect();
        let answer = gateway.ask(Method::PUT, "/echo").body(text.clone()).send().await;
        assert!(answer.text == text, "{length}");
    }
}

#[tokio::test]
async fn sighup_takes_a_good_file_and_keeps_the_old_one_for_a_bad() {
    let origin = origin(&Calls::default()).await;
    let mut gateway = Gateway::start(origin.address, "client_limit.rate = '1/h'").await;
    assert_eq!(gateway.get("/headers").send().await.status, 200);
    for (tables, key) in [
        ("client_limit.rate = 9", "`client_limit.rate`"),
        ("client_limit.rate = '9/h'\ncache.jitter = 2", "`cache.jitter`"),
        ("client_limit.rate = '9/h'\nbalancer.strategy = 'least_loaded'", "`balancer`"),
    ] {
        let said = gateway.reload(tables).await;
        assert!(said.starts_with("not reloaded") && said.contains(key), "{said}");
        assert_eq!(gateway.get("/headers").send().await.status, 429);
    }
    assert_eq!(gateway.reload("client_limit.rate = '2/h'").await, "reloaded");
    assert_eq!(gateway.get("/headers").send().await.status, 200);
    assert_eq!(gateway.get("/headers").send().await.status, 429);
}

#[test]
fn a_bad_file_exits_non_zero_with_its_cause_and_check_only_checks() {
    let (file, sample) =
        (tempfile::NamedTempFile::new().unwrap(), include_str!("../../gateway.toml"));
    let run = |text: String, options: &[&str]| {
        fs::write(&file, text).unwrap();
        let output = Command::new(PROGRAM).arg(file.path()).args(options).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let from_windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
    assert_eq!(run(from_windows, &["--check"]), (true, String::new()));
    for (text, cause) in [
        (sample.replace("\"2s\"", "2"), "`timeout.response`"),
        (sample.replace("admin =", "admn ="), "`admn`"),
        (sample.replace("127.0.0.1:8080", "8080"), "`listen`"),
        (sample.replace("http://", ""), "`upstreams`"),
        (sample.replace("9090", "8080"), "`admin`"),
        (format!("admin_token = 'secret'\n{sample}"), "`admin_token`"),
        (format!("{sample}[balancer.ejection]\nprobes = 0"), "`balancer.ejection.probes`"),
        (format!("{sample}[balancer]\nweights = [0]"), "a whole number from 1"),
        (format!("{sample}[balancer]\nstrategy = 'random'"), "`balancer.strategy`"),
        ("\n[redis]\nurl = \"redis://:secret@host".into(), "line 3"),
    ] {
        for options in [&["--check"][..], &[]] {
            let (succeeded, said) = run(text.clone(), options);
            assert!(!succeeded && said.contains(cause) && !said.contains("secret"), "{said}");
        }
    }
}

#[tokio::test]
async fn it_takes_a_large_head_and_closes_an_idle_caller_when_it_is_told_to() {
    let origin = listen().await.1;
    let gateway = Gateway::start(origin, "idle_timeout = '300ms'").await;
    let mut stream = BufReader::new(TcpStream::connect(gateway.address).await.unwrap());
    let fields = format!("Cookie: {}\r\n", "c".repeat(100)).repeat(500);
    stream
        .write_all(format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n").as_bytes())
        .await
        .unwrap();
    let (start, mut lines) = (tokio::time::Instant::now(), stream.lines());
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "HTTP/1.1 502 Bad Gateway");
    while let Ok(Some(_)) = lines.next_line().await {}
    assert!((ms(300)..ms(20_000)).contains(&start.elapsed()));
}
