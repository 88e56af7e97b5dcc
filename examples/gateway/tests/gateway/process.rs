//! The gateway as a child process.

use std::{fs, net::SocketAddr, path::PathBuf, process::Stdio};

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

/// Killed when dropped.
pub(crate) struct Gateway {
    pub(crate) address: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) child: Child,
    log: Lines<BufReader<ChildStderr>>,
    own_keys: String,
    file: PathBuf,
    _folder: TempDir,
}

impl Gateway {
    pub(crate) async fn start(upstream: SocketAddr, tables: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("gateway.toml");
        let own_keys = format!(
            "listen = '127.0.0.1:0'\nadmin = '127.0.0.1:0'\nupstreams = ['http://{upstream}']\n"
        );
        fs::write(&file, format!("{own_keys}{tables}")).unwrap();
        let mut child = Command::new(PROGRAM)
            .arg(&file)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let admin = after(&mut log, "admin on ").await.parse().unwrap();
        let address = after(&mut log, "listening on ").await.parse().unwrap();
        Self { address, admin, child, log, own_keys, file, _folder: folder }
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
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
        after(&mut self.log, until).await
    }
}

pub(crate) fn ask(address: SocketAddr, method: Method, path: &str) -> Ask {
    let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
    Ask(request.body(Body::empty()).unwrap())
}

async fn after(log: &mut Lines<BufReader<ChildStderr>>, start: &str) -> String {
    loop {
        let line = timeout(secs(20), log.next_line()).await.unwrap().unwrap().expect("it exited");
        if let Some((_, rest)) = line.split_once(start) {
            return rest.into();
        }
    }
}
