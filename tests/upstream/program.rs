//! A server that another program runs.

use std::process::{Child, Command, Stdio};

use seawall_testkit::eventually;
use tokio::net::TcpStream;

/// Killed when dropped.
pub(crate) struct Program {
    child: Child,
    port: u16,
}

impl Program {
    pub(crate) async fn start(command: &mut Command, port: u16) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let program = Self { child: child.expect("scripts/test installs it"), port };
        eventually("it listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok())
            .await;
        program
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
