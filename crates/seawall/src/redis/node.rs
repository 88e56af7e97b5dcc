//! One primary: a connection for commands, one that hears its events, and a heartbeat.
//!
//! The heartbeat goes out on one connection and must come back on the other, so all events from
//! before it have been heard. Each primary of a cluster has its own, for the cluster passes events
//! between nodes with no promise that they arrive.

use std::{
    collections::HashSet,
    future::pending,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use fred::{
    clients::Client,
    error::Error,
    interfaces::{ClientLike, EventInterface, PubsubInterface},
    types::{Message, Value, config::Server},
};
use parking_lot::RwLock;
use tokio::{
    sync::{
        broadcast::{Receiver, error::RecvError},
        watch,
    },
    time::{Instant, sleep, timeout},
};

use crate::{
    redis::{
        AbortOnDrop,
        dialer::{Connection, REPLY_WITHIN, ask, command, describe},
        history::Status,
        script::{self, Script},
        session::Context,
    },
    store::{Digest, StoreError},
};

const SUBSCRIPTION_POLL: Duration = Duration::from_millis(2);

pub(crate) struct Node {
    pub(crate) client: Client,
    /// Its name in a cluster, which outlasts a restart. Empty for any other server.
    pub(crate) id: String,
    heartbeat: String,
    beats_sent: AtomicU64,
    /// The number of the latest heartbeat that came back, or `None` once a connection has closed.
    beats_heard: watch::Receiver<Option<u64>>,
    /// The scripts that the server is known to have. Any other is sent whole, for a call may not
    /// have time for a second round trip.
    loaded: RwLock<HashSet<Bytes>>,
    _listener: AbortOnDrop,
}

impl Node {
    pub(crate) async fn open(server: &Server, context: &Arc<Context>) -> Result<Self, StoreError> {
        let dial = || context.dialer.dial(context.dialer.config_for(server));
        let (commands, events) = tokio::try_join!(dial(), dial()).map_err(describe)?;
        let client = commands.client.clone();
        let id = match context.dialer.config.server.is_clustered() {
            true => ask(&client, "CLUSTER", &["MYID"]).await?,
            false => String::new(),
        };
        let (messages, heartbeat) =
            (events.client.message_rx(), context.keys.heartbeat(Digest::unique()));
        let channels = vec![context.keys.events(), heartbeat.clone()];
        events.client.subscribe(channels).await.map_err(describe)?;

        let (heard, beats_heard) = watch::channel(Some(0));
        let listener =
            EventReader { messages, heartbeat: heartbeat.clone(), heard, context: context.clone() };
        let _listener = AbortOnDrop(tokio::spawn(listener.run(commands, events)).abort_handle());
        let (beats_sent, loaded) = Default::default();
        Ok(Self { client, id, heartbeat, beats_sent, beats_heard, loaded, _listener })
    }

    /// Runs a script at most once. `words` are its number of keys, the keys and the arguments.
    pub(crate) async fn evaluate(&self, script: &Script, words: &[Value]) -> Result<Value, Error> {
        if self.loaded.read().contains(&*script.sha) {
            let words = [&[Value::Bytes(script.sha.clone())], words].concat();
            match self.client.custom(command("EVALSHA"), words).await {
                Err(error) if error.details().starts_with("NOSCRIPT") => {
                    self.loaded.write().clear()
                }
                result => return result,
            }
        }
        let result =
            self.client.custom(command("EVAL"), [&[script.source.into()], words].concat()).await;
        result.inspect(|_| _ = self.loaded.write().insert(script.sha.clone()))
    }

    /// As [`evaluate`](Self::evaluate), for a slot that is on its way to this node.
    pub(crate) async fn evaluate_imported(
        &self,
        script: &Script,
        words: &[Value],
    ) -> Result<Value, Error> {
        let pipeline = self.client.pipeline();
        pipeline.custom::<(), Value>(command("ASKING"), Vec::new()).await?;
        pipeline
            .custom::<(), _>(command("EVAL"), [&[script.source.into()], words].concat())
            .await?;
        pipeline.last().await
    }

    /// Fails unless the server takes writes, and all its events so far have been passed on.
    pub(crate) async fn beat(&self) -> Result<Status, StoreError> {
        let number = self.beats_sent.fetch_add(1, Relaxed) + 1;
        let words = [0.into(), self.heartbeat.as_str().into(), number.to_string().into()];
        let closed = || StoreError::new("the connection closed");
        let round_trip = async {
            let status = loop {
                let sent = Instant::now();
                let reply =
                    self.evaluate(&script::HEARTBEAT, &words).await.and_then(Value::convert);
                match reply.map_err(describe)? {
                    // fred does not wait for a subscription, so the first heartbeat can overtake it.
                    (0u32, _) => sleep(SUBSCRIPTION_POLL).await,
                    (_, info) => break Status::read(info, sent)?,
                }
            };
            let mut heard = self.beats_heard.clone();
            let heard = heard
                .wait_for(|heard| heard.is_none_or(|heard| heard >= number))
                .await
                .map(|heard| *heard);
            match heard {
                Ok(Some(_)) => Ok(status),
                Ok(None) => Err(closed()),
                // The runtime is shutting down.
                Err(_) => pending().await,
            }
        };
        if self.beats_heard.borrow().is_none() {
            return Err(closed());
        }
        let late = |_| StoreError::new("the heartbeat is late");
        timeout(REPLY_WITHIN, round_trip).await.map_err(late)?
    }
}

struct EventReader {
    messages: Receiver<Message>,
    heartbeat: String,
    heard: watch::Sender<Option<u64>>,
    context: Arc<Context>,
}

impl EventReader {
    /// Passes events on until either connection closes.
    async fn run(mut self, mut commands: Connection, mut events: Connection) {
        let (mut commands, mut events) = (pin!(commands.closed()), pin!(events.closed()));
        loop {
            let message = tokio::select! {
                biased;
                message = self.messages.recv() => message,
                () = &mut commands => break,
                () = &mut events => break,
            };
            match message {
                Ok(message) if *message.channel == *self.heartbeat => {
                    self.heard.send_replace(message.value.as_u64().or(Some(0)));
                }
                Ok(message) => {
                    self.context.listeners.tell(message.value.as_bytes().unwrap_or_default())
                }
                Err(RecvError::Lagged(_)) => self.context.listeners.tell_of_gap(),
                Err(RecvError::Closed) => break,
            }
        }
        self.heard.send_replace(None);
        self.context.check_now.notify_one();
    }
}
