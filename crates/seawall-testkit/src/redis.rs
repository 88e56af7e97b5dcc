//! Real Redis servers on free loopback ports, which can be frozen, killed and restarted.

use std::{
    fs, io,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use seawall::{
    Redis,
    redis::{
        RedisBuilder,
        fred::{
            prelude::{Builder, ClientLike, Config, Error, FromValue, Value},
            types::{ClusterHash, CustomCommand},
        },
    },
};
use tempfile::TempDir;

use crate::{eventually, secs};

const MANUAL: &str = include_str!("../../../docs/redis.md");
/// The one that the fixtures were stored under.
const NAMESPACE: &str = "seawall";

/// The ACL that the manual gives, so that the tests run with those rights and no more.
fn documented_user() -> String {
    let (_, rest) = MANUAL.split_once("ACL SETUSER shop ").expect("the manual has an ACL");
    let (rules, _) = rest.split_once("```").expect("it is in a code block");
    format!(
        "user shop {}",
        rules.replace("shop:", &format!("{NAMESPACE}:")).replace("\\\n", "").replace('\'', "")
    )
}

/// Settings for a server's URL, with the tests' namespace.
pub fn settings(url: &str) -> RedisBuilder {
    Redis::url(url).namespace(NAMESPACE)
}

/// A port that is free now. It is below the range that the system hands out, so it stays free
/// while its server restarts.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let candidate =
        || (10_000 + (std::process::id() * 400 + TRIED.fetch_add(1, Relaxed)) % 20_000) as u16;
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(candidate).take(20_000).find(is_free).expect("no port is free")
}

/// Connects with a deadline that a busy test machine will not miss by chance.
pub async fn connect(builder: RedisBuilder) -> Redis {
    let redis = builder.command_timeout(secs(5)).connect().await.unwrap();
    eventually("it connects", async || redis.is_connected()).await;
    redis
}

/// Killed when dropped.
#[derive(Debug)]
pub struct RedisServer {
    pub port: u16,
    arguments: Vec<String>,
    directory: TempDir,
    process: Option<Child>,
}

impl RedisServer {
    pub async fn start() -> Self {
        Self::with_config("").await
    }

    /// `config` is more lines of `redis.conf`.
    pub async fn with_config(config: &str) -> Self {
        let storage = "save \"\"\nrepl-diskless-sync-delay 0";
        Self::launch(&format!("{storage}\n{}\n{config}", documented_user()), &[]).await
    }

    /// A sentinel that watches `primary` under the name `main`, with more lines of config.
    pub async fn sentinel(primary: &Self, config: &str) -> Self {
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000\n{config}",
            primary.port
        );
        Self::launch(&config, &["--sentinel"]).await
    }

    /// Has this sentinel promote a replica while the primary still runs, and gives its port.
    pub async fn fail_over(&self) -> u16 {
        let primary = async || {
            let address = self.command(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]).await;
            address.map(|(_, port): (String, u16)| port).unwrap()
        };
        let deposed = primary().await;
        let starts = async || self.command::<()>(["SENTINEL", "FAILOVER", "main"]).await.is_ok();
        eventually("it knows a replica", starts).await;
        eventually("it names another primary", async || primary().await != deposed).await;
        primary().await
    }

    /// A replica that has caught up with this server.
    pub async fn replica(&self) -> Self {
        let replica = Self::with_config(&format!("replicaof 127.0.0.1 {}", self.port)).await;
        eventually("it has caught up", async || {
            replica.text("INFO replication").await.contains("master_link_status:up")
        })
        .await;
        replica
    }

    async fn launch(config: &str, flags: &[&str]) -> Self {
        let (port, directory) = (free_port(), TempDir::new().unwrap());
        let file = directory.path().join("redis.conf");
        fs::write(&file, format!("bind 127.0.0.1\nport {port}\n{config}\n")).unwrap();
        let arguments = [&*file.to_string_lossy()]
            .into_iter()
            .chain(flags.iter().copied())
            .map(Into::into)
            .collect();
        let mut server = Self { port, arguments, directory, process: None };
        server.restart().await;
        server
    }

    /// For the user that the manual describes.
    pub fn url(&self) -> String {
        format!("redis://shop:PASSWORD@127.0.0.1:{}", self.port)
    }

    pub fn unrestricted_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// For the primary that this sentinel watches.
    pub fn sentinel_url(&self) -> String {
        self.url().replace("redis:", "redis-sentinel:") + "?sentinelServiceName=main"
    }

    /// Where it saves its snapshots.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A connection of its own, as one instance of a fleet has.
    pub async fn connect(&self) -> Redis {
        connect(settings(&self.url())).await
    }

    /// Starts it again, empty unless it was told to `SAVE`.
    pub async fn restart(&mut self) {
        self.kill();
        let spawn = |program| {
            Command::new(program)
                .args(&self.arguments)
                .current_dir(&self.directory)
                .stdout(Stdio::null())
                .spawn()
        };
        let process = spawn("redis-server").or_else(|_: io::Error| spawn("valkey-server"));
        let process = self.process.insert(
            process
                .expect("no redis-server or valkey-server is on PATH; scripts/test installs one"),
        );
        eventually("Redis listens", async || {
            assert!(process.try_wait().unwrap().is_none(), "Redis refused its config");
            tokio::net::TcpStream::connect(("127.0.0.1", self.port)).await.is_ok()
        })
        .await;
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Stops the process. Its sockets stay open, and nothing answers.
    pub fn freeze(&self) {
        self.signal("-STOP");
    }

    pub fn thaw(&self) {
        self.signal("-CONT");
    }

    fn signal(&self, signal: &str) {
        let id = self.process.as_ref().expect("it is not running").id();
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill {signal} {id}")])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Runs one command on a connection of its own.
    pub async fn command<T: FromValue>(
        &self,
        words: impl IntoIterator<Item: Into<Value>>,
    ) -> Result<T, Error> {
        let mut words = words.into_iter().map(Into::into);
        let name =
            words.next().and_then(|name: Value| name.as_string()).expect("a command has a name");
        let arguments: Vec<_> = words.collect();
        let client = Builder::from_config(Config::from_url(&self.unrestricted_url())?).build()?;
        let task = client.init().await?;
        let reply =
            client.custom(CustomCommand::new(name, ClusterHash::FirstKey, false), arguments).await;
        task.abort();
        reply
    }

    /// Runs a command whose words have no spaces, and whose reply is one value.
    pub async fn text(&self, command: &str) -> String {
        self.command::<Option<String>>(command.split(' ')).await.unwrap().unwrap_or_default()
    }

    /// Every key that matches, in order.
    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        let mut keys: Vec<String> = self.command(["KEYS", pattern]).await.unwrap();
        keys.sort();
        keys
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}
