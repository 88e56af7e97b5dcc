//! The gateway as a child process.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Stdio,
};

use axum::body::Body;
use http::{Method, Request};
use seawall_testkit::{http::Ask, secs};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr, Command},
    time::timeout,
};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_gateway");
const ROOTS: &str = "roots.pem";
const ANY_PORT: &str = "127.0.0.1:0";

type Log = Lines<BufReader<ChildStderr>>;

/// Killed when dropped.
pub(crate) struct Gateway {
    pub(crate) address: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) child: Child,
    log: Log,
    own_keys: String,
    file: PathBuf,
    _folder: TempDir,
}

impl Gateway {
    pub(crate) async fn start(upstream: SocketAddr, tables: &str) -> Self {
        Self::balancing(&[upstream], tables).await
    }

    pub(crate) async fn balancing(upstreams: &[SocketAddr], tables: &str) -> Self {
        let urls: Vec<_> = upstreams.iter().map(|address| format!("http://{address}")).collect();
        Self::over_urls(&urls, tables, "").await
    }

    /// `roots` takes the place of the system's root certificates.
    pub(crate) async fn over_urls(urls: &[String], tables: &str, roots: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("gateway.toml");
        fs::write(file.with_file_name(ROOTS), roots).unwrap();
        let own_keys =
            format!("listen = '{ANY_PORT}'\nadmin = '{ANY_PORT}'\nupstreams = {urls:?}\n");
        fs::write(&file, format!("{own_keys}{tables}")).unwrap();
        let (child, log, admin, address) = launch(&file).await;
        Self { address, admin, child, log, own_keys, file, _folder: folder }
    }

    /// Starts it again where it listened, once it has ended.
    pub(crate) async fn restart(&mut self) {
        self.child.wait().await.unwrap();
        let text = fs::read_to_string(&self.file).unwrap();
        let listen = |address: &str| format!("listen = '{address}'");
        fs::write(&self.file, text.replace(&listen(ANY_PORT), &listen(&self.address.to_string())))
            .unwrap();
        (self.child, self.log, self.admin, self.address) = launch(&self.file).await;
    }

    pub(crate) fn ask(&self, method: Method, path: &str) -> Ask {
        ask(self.address, method, path)
    }

    pub(crate) fn get(&self, path: &str) -> Ask {
        self.ask(Method::GET, path)
    }

    /// Gives what the log says of the reload.
    pub(crate) async fn reload(&mut self, tables: &str) -> String {
        fs::write(&self.file, format!("{}{tables}", self.own_keys)).unwrap();
        self.signal("HUP", "config ").await
    }

    /// Sends a signal, and gives the rest of the next line of the log that has `until`.
    pub(crate) async fn signal(&mut self, name: &str, until: &str) -> String {
        self.send(name).await;
        after(&mut self.log, until).await
    }

    pub(crate) async fn send(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }
}

pub(crate) fn ask(address: SocketAddr, method: Method, path: &str) -> Ask {
    let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
    Ask(request.body(Body::empty()).unwrap())
}

async fn launch(file: &Path) -> (Child, Log, SocketAddr, SocketAddr) {
    let mut command = Command::new(PROGRAM);
    command.env("SSL_CERT_FILE", file.with_file_name(ROOTS)).env_remove("SSL_CERT_DIR");
    let mut child = command.arg(file).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let admin = after(&mut log, "admin on ").await.parse().unwrap();
    let address = after(&mut log, "listening on ").await.parse().unwrap();
    (child, log, admin, address)
}

async fn after(log: &mut Log, start: &str) -> String {
    loop {
        let line = timeout(secs(20), log.next_line()).await.unwrap().unwrap().expect("it exited");
        if let Some((_, rest)) = line.split_once(start) {
            return rest.into();
        }
    }
}
