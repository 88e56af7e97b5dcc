//! Finding other programs, and running servers that end with the case.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use seawall_testkit::redis::free_port;
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep},
};
use tower::BoxError;

use super::runtime;
use crate::peers::cores;

const TIME_TO_START: Duration = Duration::from_secs(20);
const BETWEEN_TRIES: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Program {
    Wrk,
    Nginx,
    Haproxy,
    Redis,
}

impl Program {
    pub(crate) fn path(self) -> Result<PathBuf, String> {
        let name = match self {
            Self::Wrk => "wrk",
            Self::Nginx => "nginx",
            Self::Haproxy => "haproxy",
            Self::Redis => "redis-server",
        };
        // Distributions put servers where only root's PATH looks.
        let path = env::var_os("PATH").unwrap_or_default();
        let mut places = env::split_paths(&path).chain(["/usr/sbin".into()]);
        let found = places.find_map(|place| Some(place.join(name)).filter(|file| file.is_file()));
        found.ok_or_else(|| format!("`{name}` is not installed; install it, or name other cases"))
    }
}

/// Killed when dropped.
pub(super) struct Server {
    pub(super) address: SocketAddr,
    pub(super) directory: TempDir,
    process: Child,
}

impl Server {
    /// Runs the command in a new directory, with the path of a config file as its last argument.
    pub(super) fn start(
        core: usize,
        command: &mut Command,
        config: impl FnOnce(SocketAddr) -> String,
    ) -> Result<Self, BoxError> {
        let (address, directory) = ((Ipv4Addr::LOCALHOST, free_port()).into(), TempDir::new()?);
        let [file, log] = ["config", "log"].map(|name| directory.path().join(name));
        fs::write(&file, config(address))?;
        command.arg(file).current_dir(&directory);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(&log)?);
        let mut server =
            Self { address, directory, process: cores::run(core, || command.spawn())? };

        let start = Instant::now();
        runtime()?.block_on(async {
            while TcpStream::connect(address).await.is_err() {
                if server.process.try_wait()?.is_some() || start.elapsed() > TIME_TO_START {
                    let (program, log) =
                        (command.get_program().display(), fs::read_to_string(log)?);
                    return Err(format!("{program} did not start: {log}").into());
                }
                sleep(BETWEEN_TRIES).await;
            }
            Ok(server)
        })
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(super) fn id(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
