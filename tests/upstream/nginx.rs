use std::{fs, process::Command};

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http::{Request, Version};
use seawall::{balance::Upstream, breaker::State, prelude::*};
use seawall_testkit::{
    call,
    http::{Answer, trickle},
    ms,
    redis::free_port,
    secs,
};
use tempfile::TempDir;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::program::Program;

/// Speaks HTTP/2. `/big` is 16 MiB, `/head` has a head of 60 KiB, and any other path is 2 bytes.
async fn nginx(directives: &str) -> (Program, TempDir) {
    nginx_in(TempDir::new().unwrap(), "http2", directives).await
}

/// The same, with these options for `listen`. Its directives can name files in the folder.
pub(crate) async fn nginx_in(
    folder: TempDir,
    options: &str,
    directives: &str,
) -> (Program, TempDir) {
    let port = free_port();
    let (home, cookie) = (folder.path().display(), "c".repeat(1000));
    fs::File::create(folder.path().join("big")).unwrap().set_len(16 << 20).unwrap();
    let cookies = format!("add_header Set-Cookie {cookie};").repeat(60);
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path {home};"))
        .concat();
    let config = format!(
        "pid {home}/pid; daemon off; master_process off; events {{}}
         http {{ access_log off; {folders} {directives} server {{ listen 127.0.0.1:{port} {options}; root {home};
             location / {{ return 200 ok; }} location = /big {{}} location = /head {{ {cookies} return 200; }} }} }}"
    );
    fs::write(folder.path().join("config"), config).unwrap();
    // Debian keeps it off an ordinary user's path.
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let mut command = Command::new("nginx");
    command.env("PATH", path).args(["-e", "stderr", "-c", &format!("{home}/config")]);
    (Program::start(&mut command, port).await, folder)
}

fn request<B>(method: &str, path: &str, body: B) -> Request<B> {
    Request::builder().method(method).uri(path).version(Version::HTTP_2).body(body).unwrap()
}

fn touchy() -> Stack {
    Stack::builder().breaker(Breaker::builder().consecutive_failures(1)).build().unwrap()
}

async fn count_answered(calls: u32, is_answered: impl AsyncFn(u32) -> bool) -> usize {
    let answers = stream::iter(0..calls).map(|number| is_answered(number)).buffer_unordered(50);
    answers.filter(|is_answered| std::future::ready(*is_answered)).count().await
}

#[tokio::test]
async fn no_call_is_lost_or_blamed_when_nginx_retires_its_connections() {
    let (nginx, _folder) = nginx("keepalive_requests 100;").await;
    let (upstream, stack) = (Upstream::new(&nginx.url()).unwrap(), touchy());
    let balancer = Balancer::least_loaded().ejection(|breaker| breaker.consecutive_failures(1));
    let balanced = stack.http().layer(balancer.over_urls([nginx.url()]).unwrap().http().service());
    let any_call = |number| match number % 3 {
        0 => request("GET", "/", Body::empty()),
        1 => request("POST", "/", Body::from("order")),
        _ => request("POST", "/", trickle(2, ms(1))),
    };
    let alone = async |number| call(&upstream, any_call(number)).await.unwrap().status() == 200;
    assert_eq!(count_answered(2500, alone).await, 2500);
    let in_a_stack =
        async |number| call(&balanced, any_call(number)).await.unwrap().status() == 200;
    assert_eq!(count_answered(2500, in_a_stack).await, 2500);
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

#[tokio::test]
async fn nor_is_one_over_a_tonic_channel_which_alone_loses_some() {
    let (nginx, _folder) = nginx("keepalive_requests 100;").await;
    let (bare, stack) = (Channel::from_shared(nginx.url()).unwrap().connect_lazy(), touchy());
    let guarded = stack.http().channel(bare.clone());
    let write = || request("POST", "/shop.Orders/Put", tonic::body::Body::new(Body::from("order")));
    assert!(count_answered(2500, async |_| call(&bare, write()).await.is_ok()).await < 2500);
    let is_answered =
        async |_| call(&guarded, write()).await.is_ok_and(|response| response.status() == 200);
    assert_eq!(count_answered(2500, is_answered).await, 2500);
}

#[tokio::test]
async fn paused_downloads_hold_up_no_other_call_even_past_the_servers_limit_on_streams() {
    let (nginx, _folder) = nginx("http2_max_concurrent_streams 8;").await;
    let (upstream, mut paused) = (Upstream::new(&nginx.url()).unwrap(), Vec::new());
    let ask = async |path| call(&upstream, request("GET", path, Body::empty())).await.unwrap();
    for _ in 0..30 {
        paused.push(timeout(secs(10), ask("/big")).await.unwrap());
        let small = async { Answer::read(ask("/").await).await.unwrap().text };
        assert_eq!(timeout(secs(10), small).await.unwrap(), "ok");
    }
}

#[tokio::test]
async fn a_head_of_60_kib_passes() {
    let (nginx, _folder) = nginx("").await;
    let response =
        call(&Upstream::new(&nginx.url()).unwrap(), request("GET", "/head", Body::empty())).await;
    assert_eq!(response.unwrap().headers().get_all("set-cookie").iter().count(), 60);
}
