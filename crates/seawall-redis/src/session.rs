//! Keeping two connections alive: one for commands, and one that hears events.
//!
//! fred is not asked to reconnect. It would queue commands meanwhile and send them late, hide the
//! gap in which events are lost, and miss a server that is frozen. Instead a heartbeat goes out on
//! one connection and must come back on the other. When it does not, both are thrown away.

use std::{future::pending, sync::Arc, time::Duration};

use fred::{
    clients::Client,
    interfaces::{ClientLike, EventInterface, PubsubInterface},
    types::{
        Message,
        config::{Blocking, Config, ConnectionConfig, PerformanceConfig},
    },
};
use seawall_core::{
    store::{Digest, Event, StoreError},
    time::jittered,
};
use tokio::{
    sync::{
        broadcast::{Receiver, error::RecvError},
        oneshot,
    },
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use crate::link::{Link, describe};

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const HEARTBEAT_WITHIN: Duration = Duration::from_secs(2);
const FIRST_HEARTBEAT_WITHIN: Duration = Duration::from_millis(20);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How many events may wait to be handled before some are missed.
const EVENTS: usize = 8192;

pub(crate) struct Dialer {
    server: Config,
    connection: ConnectionConfig,
}

impl Dialer {
    pub(crate) fn new(mut server: Config, mut connection: ConnectionConfig) -> Self {
        (server.fail_fast, server.blocking) = (true, Blocking::Block);
        // A script that is sent twice would charge twice.
        connection.max_command_attempts = 1;
        connection.max_command_buffer_len = 0;
        connection.tcp.nodelay.get_or_insert(true);
        // Short enough that a dead sentinel or node leaves time to try the next.
        connection.connection_timeout = connection.connection_timeout.min(CONNECT_WITHIN / 2);
        connection.internal_command_timeout =
            connection.internal_command_timeout.min(CONNECT_WITHIN / 2);
        Self { server, connection }
    }

    /// `tried` is dropped when the first attempt has ended, or has taken its time.
    pub(crate) async fn stay_connected(self, link: Arc<Link>, tried: oneshot::Sender<()>) {
        let (mut tried, mut retry) = (Some(tried), FIRST_RETRY);
        loop {
            let mut opening = Box::pin(Session::open(&self, &link));
            let opened = match timeout(CONNECT_WITHIN, &mut opening).await {
                Ok(opened) => opened,
                Err(_) => {
                    tried = None;
                    opening.await
                }
            };
            match opened {
                Ok(mut session) => {
                    tracing::info!("connected to Redis");
                    link.set_client(Some(session.commands.client.clone()));
                    link.audience.tell_all(Event::Listening);
                    tried = None;
                    let error = session.run(&link).await;
                    link.set_client(None);
                    link.audience.tell_all(Event::Deaf { since: session.heard_all_until });
                    tracing::warn!(%error, "lost Redis; going on without it");
                    retry = FIRST_RETRY;
                }
                Err(error) => {
                    link.report(&error);
                    drop(tried.take());
                }
            }
            sleep(jittered(retry, 0.5)).await;
            retry = LONGEST_RETRY.min(retry * 2);
        }
    }

    async fn dial(&self) -> Result<Connection, StoreError> {
        let performance =
            PerformanceConfig { broadcast_channel_capacity: EVENTS, ..Default::default() };
        let client = Client::new(
            self.server.clone(),
            Some(performance),
            Some(self.connection.clone()),
            None,
        );
        let watcher = client.clone();
        // Polled first, so that it is listening before the task can report.
        let (connected, connection) = tokio::join!(biased; watcher.wait_for_connect(), async {
            Connection { task: client.connect(), client, is_cancelled: false }
        });
        connected.map(|()| connection).map_err(describe)
    }
}

struct Connection {
    client: Client,
    task: JoinHandle<Result<(), fred::error::Error>>,
    /// A handle must not be polled again once it has said so.
    is_cancelled: bool,
}

impl Connection {
    async fn closed(&mut self) {
        // Only a runtime that shuts down cancels the task, and that is no loss to warn of.
        if self.is_cancelled || (&mut self.task).await.is_err_and(|error| error.is_cancelled()) {
            self.is_cancelled = true;
            pending().await
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Session {
    commands: Connection,
    events: Connection,
    messages: Receiver<Message>,
    heartbeat: String,
    heard_all_until: Instant,
}

impl Session {
    async fn open(dialer: &Dialer, link: &Link) -> Result<Self, StoreError> {
        // fred bounds each of its steps, and with many nodes there are many.
        let opening = async {
            let (commands, events) = tokio::try_join!(dialer.dial(), dialer.dial())?;
            let (messages, heartbeat) =
                (events.client.message_rx(), link.keys.heartbeat(Digest::unique()));
            // In one command, so that in a cluster both are on one node.
            events
                .client
                .subscribe(vec![link.keys.events(), heartbeat.clone()])
                .await
                .map_err(describe)?;
            let mut session =
                Self { commands, events, messages, heartbeat, heard_all_until: Instant::now() };
            // fred does not wait for the subscription, so a heartbeat can overtake it and be lost.
            let mut patience = FIRST_HEARTBEAT_WITHIN;
            loop {
                match timeout(patience, session.beat(link)).await {
                    Ok(heard) => break heard.map(|()| session),
                    Err(_) => patience *= 2,
                }
            }
        };
        timeout(CONNECT_WITHIN * 5, opening)
            .await
            .unwrap_or_else(|_| Err(StoreError::new("Redis does not answer")))
    }

    /// Passes events on until the session is lost, and says why.
    async fn run(&mut self, link: &Link) -> StoreError {
        let beating = async {
            loop {
                if let Ok(Err(error)) = timeout(HEARTBEAT_EVERY, self.listen(link)).await {
                    return error;
                }
                if let Err(error) = self.beat(link).await {
                    return error;
                }
            }
        };
        tokio::select! {
            error = beating => error,
            () = link.give_up.notified() => StoreError::new("a node has failed, or is no longer a primary"),
        }
    }

    async fn beat(&mut self, link: &Link) -> Result<(), StoreError> {
        let (sent, client, channel) =
            (Instant::now(), self.commands.client.clone(), self.heartbeat.clone());
        let send = async { client.publish::<(), _, _>(channel, "").await.map_err(describe) };
        let round_trip = async { tokio::try_join!(send, self.listen(link)) };
        timeout(HEARTBEAT_WITHIN, round_trip)
            .await
            .map_err(|_| StoreError::new("the heartbeat is late"))??;
        self.heard_all_until = sent;
        Ok(())
    }

    /// Passes events on until a heartbeat comes.
    async fn listen(&mut self, link: &Link) -> Result<(), StoreError> {
        loop {
            let message = tokio::select! {
                biased;
                message = self.messages.recv() => message,
                () = self.commands.closed() => Err(RecvError::Closed),
                () = self.events.closed() => Err(RecvError::Closed),
            };
            match message {
                Ok(message) if *message.channel == *self.heartbeat => return Ok(()),
                Ok(message)
                    if link
                        .audience
                        .tell(message.value.as_bytes().unwrap_or_default())
                        .is_some() => {}
                // What cannot be read may be a later version's invalidation.
                Ok(_) | Err(RecvError::Lagged(_)) => {
                    link.audience.tell_all(Event::Deaf { since: self.heard_all_until });
                    link.audience.tell_all(Event::Listening);
                }
                Err(RecvError::Closed) => return Err(StoreError::new("the connection closed")),
            }
        }
    }
}
