//! A real Redis cluster, whose slots can be moved.

use seawall::{Redis, redis::fred::util::redis_keyslot};

use crate::{
    eventually,
    redis::{RedisServer, connect, free_port, settings},
};

const SLOTS: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

/// Three primaries that share the slots.
#[derive(Debug)]
pub struct Cluster {
    pub nodes: Vec<RedisServer>,
}

/// A slot that is on its way from one node to another.
#[derive(Debug)]
pub struct Migration<'a> {
    slot: u16,
    from: &'a RedisServer,
    to: &'a RedisServer,
    nodes: &'a [RedisServer],
}

impl Cluster {
    pub async fn start() -> Self {
        let (mut nodes, mut first) = (Vec::new(), None);
        for (start, end) in SLOTS {
            let bus = free_port();
            let config =
                format!("cluster-enabled yes\ncluster-port {bus}\nenable-debug-command yes");
            let node = RedisServer::with_config(&config).await;
            node.text(&format!("CLUSTER ADDSLOTSRANGE {start} {end}")).await;
            let (port, bus) = *first.get_or_insert((node.port, bus));
            node.text(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}")).await;
            nodes.push(node);
        }
        for node in &nodes {
            eventually("the cluster forms", async || {
                node.text("CLUSTER INFO").await.contains("cluster_state:ok")
            })
            .await;
        }
        Self { nodes }
    }

    pub fn url(&self) -> String {
        self.nodes[0].url().replace("redis:", "redis-cluster:")
    }

    pub async fn connect(&self) -> Redis {
        connect(settings(&self.url())).await
    }

    /// Starts to move a key's slot from the node that has the key to the next one. `None` if the key
    /// is gone.
    pub async fn migrate(&self, key: &str) -> Option<Migration<'_>> {
        let (slot, nodes) = (redis_keyslot(key.as_bytes()), &self.nodes[..]);
        for (from, to) in nodes.iter().zip(nodes.iter().cycle().skip(1)) {
            if from.command(["EXISTS", key]).await.unwrap_or(false) {
                to.text(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from).await)).await;
                from.text(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to).await)).await;
                return Some(Migration { slot, from, to, nodes });
            }
        }
        None
    }

    /// Moves the slot of every key that there is now.
    pub async fn reshard(&self) {
        for key in self.keys().await {
            if let Some(migration) = self.migrate(&key).await {
                migration.finish().await;
            }
        }
    }

    pub async fn keys(&self) -> Vec<String> {
        let mut keys = Vec::new();
        for node in &self.nodes {
            keys.extend(node.keys("*").await);
        }
        keys
    }
}

impl Migration<'_> {
    /// Moves the keys one by one, and leaves the slot in migration.
    pub async fn move_keys(&self) {
        let next = ["CLUSTER", "GETKEYSINSLOT", &self.slot.to_string(), "1"];
        while let Some(key) = self.from.command::<Vec<String>>(next).await.unwrap().pop() {
            self.from.text(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", self.to.port)).await;
        }
    }

    pub async fn finish(self) {
        self.move_keys().await;
        let assign = format!("CLUSTER SETSLOT {} NODE {}", self.slot, id(self.to).await);
        for node in [self.to, self.from].into_iter().chain(self.nodes) {
            node.text(&assign).await;
        }
    }
}

async fn id(node: &RedisServer) -> String {
    node.text("CLUSTER MYID").await
}
