//! The primaries that are in use, and sending each script to the right one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fred::{
    clients::Client,
    error::{Error, ErrorKind},
    types::{Value, cluster::ClusterRouting, config::Server},
};
use futures_util::future::{join_all, try_join_all};
use parking_lot::RwLock;
use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};

use crate::{
    redis::{
        dialer::{Dialer, ask, describe},
        history::ServerHistory,
        keys::KeyNames,
        listeners::Listeners,
        node::Node,
        script::Script,
    },
    store::StoreError,
};

/// Nodes that disagree about a slot send a call back and forth, and keys that must be together can
/// be apart in a move. Both pass quickly, so after the first redirection there is this pause.
const SETTLING: Duration = Duration::from_millis(2);

/// What outlasts a session.
pub(crate) struct Context {
    pub(crate) dialer: Dialer,
    pub(crate) keys: KeyNames,
    pub(crate) listeners: Listeners,
    pub(crate) history: ServerHistory,
    /// Brings the next heartbeat forward.
    pub(crate) check_now: Notify,
}

pub(crate) struct Session {
    context: Arc<Context>,
    /// Whether the keys of a script must share a slot, as they must in a cluster of one node too.
    pub(crate) is_cluster: bool,
    topology: RwLock<Topology>,
    /// Held while a node is added.
    opening: Mutex<()>,
}

struct Topology {
    nodes: HashMap<Server, Arc<Node>>,
    /// The one server, or in a cluster the one that is asked for the slots.
    first: Server,
    /// Empty outside a cluster.
    slots: ClusterRouting,
    /// The slots that have moved since they were read.
    moved: HashMap<u16, Server>,
}

impl Session {
    /// Connects to a server, and if it is to be a cluster, to all of its primaries instead.
    pub(crate) async fn open(server: Server, context: &Arc<Context>) -> Result<Self, StoreError> {
        let (dialer, is_cluster) = (&context.dialer, context.dialer.config.server.is_clustered());
        let probe = dialer.dial(dialer.config_for(&server)).await.map_err(describe)?;
        let mode = mode(&probe.client).await?;
        let slots = match mode.as_str() {
            "sentinel" => {
                return Err(StoreError::new(
                    "the server is a sentinel: start the URL with redis-sentinel://",
                ));
            }
            "cluster" => read_slots(&probe.client, &server).await?,
            _ if is_cluster => {
                return Err(StoreError::new(
                    "the server is not in a cluster: start the URL with redis://",
                ));
            }
            _ => ClusterRouting::new(),
        };
        let (slots, primaries) = match slots.unique_primary_nodes() {
            primaries if is_cluster => (slots, primaries),
            primaries if primaries.len() <= 1 => (ClusterRouting::new(), vec![server.clone()]),
            _ => {
                return Err(StoreError::new(
                    "the server is one node of a cluster: start the URL with redis-cluster://",
                ));
            }
        };
        let first = primaries.first().cloned().unwrap_or(server);
        let topology = Topology { nodes: HashMap::new(), first, slots, moved: HashMap::new() };
        let session = Self {
            context: context.clone(),
            is_cluster: mode == "cluster",
            topology: RwLock::new(topology),
            opening: Mutex::new(()),
        };
        try_join_all(primaries.iter().map(|server| session.add_node(server))).await?;
        session.forget_others();
        Ok(session)
    }

    /// The server, outside a cluster.
    pub(crate) fn server(&self) -> Server {
        self.topology.read().first.clone()
    }

    /// Empty outside a cluster.
    pub(crate) fn cluster_primaries(&self) -> Vec<Server> {
        self.topology.read().slots.unique_primary_nodes()
    }

    /// Runs a script at most once: a node that redirects it has not run it. The caller bounds the time.
    pub(crate) async fn evaluate(
        &self,
        script: &Script,
        slot: u16,
        words: &[Value],
    ) -> Result<Value, Error> {
        let (mut server, mut is_imported, mut was_redirected) =
            (self.topology.read().owner(slot).clone(), false, false);
        loop {
            let node = self
                .node(&server)
                .await
                .map_err(|error| Error::new(ErrorKind::IO, error.problem().to_owned()))?;
            let result = match is_imported {
                true => node.evaluate_imported(script, words).await,
                false => node.evaluate(script, words).await,
            };
            let details = match &result {
                Err(error) if !node.id.is_empty() => error.details(),
                _ => return result,
            };
            (server, is_imported) = match details.split(' ').collect::<Vec<_>>()[..] {
                ["MOVED", _, address] if let Some(owner) = named(address, &server) => {
                    self.topology.write().moved.insert(slot, owner.clone());
                    (owner, false)
                }
                ["ASK", _, address] if let Some(importer) = named(address, &server) => {
                    (importer, true)
                }
                ["TRYAGAIN", ..] => (self.topology.read().owner(slot).clone(), false),
                _ => return result,
            };
            if was_redirected {
                sleep(SETTLING).await;
            }
            was_redirected = true;
        }
    }

    /// Fails unless every primary takes writes, and all its events so far have been passed on.
    pub(crate) async fn check(&self) -> Result<(), StoreError> {
        let nodes: Vec<_> = self.topology.read().nodes.clone().into_iter().collect();
        let beats = join_all(nodes.iter().map(|(_, node)| node.beat()));
        let (beats, refreshed) = tokio::join!(beats, self.refresh_slots(self.server()));
        for ((server, node), beat) in nodes.iter().zip(beats) {
            match beat {
                Ok(status) => self.context.history.observe(&node.id, status),
                Err(error) => self.retire(server, error).await?,
            }
        }
        let primaries = self.cluster_primaries();
        try_join_all(primaries.iter().map(|server| self.node(server))).await?;
        refreshed
    }

    /// Does without a node that has failed, if it has no slots. One that gives its last away turns
    /// into a replica, and knows that before the others do.
    async fn retire(&self, server: &Server, error: StoreError) -> Result<(), StoreError> {
        if error.problem().contains("READONLY") {
            self.refresh_slots(server.clone()).await?;
        }
        let mut topology = self.topology.write();
        let primaries = topology.slots.unique_primary_nodes();
        let Some(other) = primaries.first().filter(|_| !primaries.contains(server)) else {
            return Err(error);
        };
        topology.first = other.clone();
        topology.nodes.remove(server);
        drop(topology);
        self.forget_others();
        Ok(())
    }

    async fn refresh_slots(&self, server: Server) -> Result<(), StoreError> {
        let node = self.topology.read().nodes.get(&server).cloned();
        let Some(node) = node.filter(|node| !node.id.is_empty()) else { return Ok(()) };
        let slots = read_slots(&node.client, &server).await?;
        let mut topology = self.topology.write();
        (topology.slots, topology.moved) = (slots, HashMap::new());
        Ok(())
    }

    async fn node(&self, server: &Server) -> Result<Arc<Node>, StoreError> {
        let known = || self.topology.read().nodes.get(server).cloned();
        if let Some(node) = known() {
            return Ok(node);
        }
        let _alone = self.opening.lock().await;
        if let Some(node) = known() {
            return Ok(node);
        }
        // Its events so far came only by way of other nodes.
        self.add_node(server).await.inspect(|_| self.context.listeners.tell_of_gap())
    }

    async fn add_node(&self, server: &Server) -> Result<Arc<Node>, StoreError> {
        let node = Arc::new(Node::open(server, &self.context).await?);
        self.context.history.observe(&node.id, node.beat().await?);
        self.topology.write().nodes.insert(server.clone(), node.clone());
        Ok(node)
    }

    fn forget_others(&self) {
        let nodes = &self.topology.read().nodes;
        self.context.history.keep_only(|id| nodes.values().any(|node| node.id == id));
    }
}

impl Topology {
    fn owner(&self, slot: u16) -> &Server {
        self.moved.get(&slot).or_else(|| self.slots.get_server(slot)).unwrap_or(&self.first)
    }
}

/// `standalone`, `sentinel` or `cluster`.
async fn mode(client: &Client) -> Result<String, StoreError> {
    let info: String = ask(client, "INFO", &["server"]).await?;
    // Valkey has the second name.
    let mode = |line: &str| {
        Some(line.strip_prefix("redis_mode:").or(line.strip_prefix("server_mode:"))?.into())
    };
    Ok(info.lines().find_map(mode).unwrap_or_default())
}

/// Fails if the node is cut off from most of its cluster, which may have replaced it.
async fn read_slots(client: &Client, server: &Server) -> Result<ClusterRouting, StoreError> {
    let (state, slots) = tokio::try_join!(
        ask::<String>(client, "CLUSTER", &["INFO"]),
        ask(client, "CLUSTER", &["SLOTS"])
    )?;
    if !state.contains("cluster_state:ok") {
        return Err(StoreError::new("the cluster is down"));
    }
    ClusterRouting::from_cluster_slots(slots, server.host.clone()).map_err(describe)
}

/// The server in a redirection, which may leave out a host that is the same as the sender's.
fn named(address: &str, sender: &Server) -> Option<Server> {
    let (host, port) = address.rsplit_once(':')?;
    Some(Server::new(if host.is_empty() { &*sender.host } else { host }, port.parse().ok()?))
}
