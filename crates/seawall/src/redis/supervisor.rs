//! Keeping a session alive, and telling the layers how much of it they can trust.

use std::{pin::pin, sync::Arc, time::Duration};

use fred::types::config::Server;
use futures_util::future::join_all;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    redis::{
        dialer::REPLY_WITHIN,
        link::{Link, Patience},
        sentinel::Sentinels,
        session::Session,
    },
    store::{Event, StoreError},
    util::time::jittered,
};

/// How long a program's start waits for the first attempt.
const FIRST_ATTEMPT: Duration = Duration::from_secs(2);
/// Each step of an attempt is bounded, and with many nodes there are many.
const OPEN_WITHIN: Duration = Duration::from_secs(10);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const KEEP_HISTORY_EVERY: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Supervisor {
    link: Arc<Link>,
    sentinels: Option<Sentinels>,
    /// How many of the history's losses the limiters have been told of.
    losses_told: u64,
    /// The primaries of the last session, for the nodes in the URL may have left the cluster.
    known_nodes: Vec<Server>,
    history_kept: Instant,
}

impl Supervisor {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self {
            sentinels: Sentinels::of(&link.context.dialer),
            link,
            losses_told: 0,
            known_nodes: Vec::new(),
            history_kept: Instant::now(),
        }
    }

    /// `tried` is dropped when the first attempt has ended, or has taken its time.
    pub(crate) async fn stay_connected(mut self, tried: oneshot::Sender<()>) {
        let (link, mut tried, mut retry) = (self.link.clone(), Some(tried), FIRST_RETRY);
        loop {
            let opened = {
                let mut opening = pin!(timeout(OPEN_WITHIN, self.open()));
                match timeout(FIRST_ATTEMPT, &mut opening).await {
                    Ok(opened) => opened,
                    Err(_) => {
                        tried = None;
                        opening.await
                    }
                }
            };
            match opened.unwrap_or_else(|_| Err(StoreError::new("Redis does not answer"))) {
                Ok(session) => {
                    tracing::info!("connected to Redis");
                    link.set_session(Ok(session.clone()));
                    link.context.listeners.connected();
                    tried = None;
                    let error = self.watch(&session).await;
                    self.known_nodes = session.cluster_primaries();
                    link.set_session(Err(error.clone()));
                    link.context.listeners.disconnected();
                    tracing::warn!(%error, "lost Redis; going on without it");
                    retry = FIRST_RETRY;
                }
                Err(error) => {
                    link.report(&error);
                    link.set_session(Err(error));
                    drop(tried.take());
                }
            }
            sleep(jittered(retry, 0.5)).await;
            retry = LONGEST_RETRY.min(retry * 2);
        }
    }

    async fn open(&mut self) -> Result<Arc<Session>, StoreError> {
        let context = &self.link.context;
        let servers = match &mut self.sentinels {
            Some(sentinels) => vec![sentinels.primary().await?.server],
            None => [&self.known_nodes[..], &context.dialer.config.server.hosts()].concat(),
        };
        let mut error = StoreError::new("no server is named");
        for server in servers {
            match Session::open(server.clone(), context).await {
                Ok(session) => return Ok(Arc::new(session)),
                Err(failure) => {
                    error = StoreError::new(format_args!("{server}: {}", failure.problem()))
                }
            }
        }
        Err(error)
    }

    /// Checks the session with each heartbeat until it is lost, and says why.
    async fn watch(&mut self, session: &Session) -> StoreError {
        let context = self.link.context.clone();
        loop {
            let due = Instant::now() + HEARTBEAT_EVERY;
            let _ = timeout(REPLY_WITHIN, self.make_up_for_losses()).await;
            let _ = timeout_at(due, context.check_now.notified()).await;
            let sent = Instant::now();
            match tokio::try_join!(session.check(), self.is_still_primary(session)) {
                Ok(((), true)) => context.listeners.heard_all_until(sent),
                Ok(((), false)) => {}
                Err(error) => return error,
            }
        }
    }

    /// False if nobody can say. Limits then go on being shared, but events may be going elsewhere.
    async fn is_still_primary(&mut self, session: &Session) -> Result<bool, StoreError> {
        let Some(sentinels) = &mut self.sentinels else { return Ok(true) };
        let unsure = match timeout(REPLY_WITHIN, sentinels.primary()).await {
            Ok(Ok(primary)) if primary.server != session.server() => {
                return Err(StoreError::new("the sentinels have chosen another primary"));
            }
            Ok(Ok(primary)) if primary.has_quorum => return Ok(true),
            Ok(Ok(_)) => StoreError::new("too few sentinels can reach each other"),
            Ok(Err(error)) => error,
            Err(_) => StoreError::new("no sentinel answers"),
        };
        self.link.report(&unsure);
        Ok(false)
    }

    async fn make_up_for_losses(&mut self) {
        let (link, context) = (&self.link, &self.link.context);
        let losses = context.history.losses();
        if std::mem::replace(&mut self.losses_told, losses) != losses {
            tracing::warn!("Redis may have lost data, so what was cached is no longer fresh");
            context.listeners.tell_all(Event::DataLost);
        }
        // One that fails is tried again by the cache's next read, or after the next heartbeat.
        let caches = context.history.caches();
        if self.history_kept.elapsed() >= KEEP_HISTORY_EVERY {
            self.history_kept = Instant::now();
            join_all(caches.iter().map(|cache| link.keep_history(cache))).await;
        }
        join_all(caches.iter().map(|cache| link.check_history(cache, Patience::background())))
            .await;
    }
}
