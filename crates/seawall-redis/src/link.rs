//! Sending a script to Redis, behind a deadline, a cap and a breaker.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fred::{
    clients::Client,
    error::{Error, ErrorKind},
    interfaces::ClientLike,
    types::{ClusterHash, CustomCommand, FromValue, Value},
};
use parking_lot::{Mutex, RwLock};
use seawall_core::{
    ConfigError,
    breaker::{Breaker, BreakerHandle, State},
    protocol::Outcome,
    store::StoreError,
    telemetry::{Counter, Histogram, REDIS_ERRORS, REDIS_LATENCY},
    time::after,
};
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout_at},
};

use crate::{events::Audience, keys::Keys, script::Script};

const WARN_EVERY: Duration = Duration::from_secs(10);
const OPEN_FOR: Duration = Duration::from_secs(1);

pub(crate) struct Link {
    pub(crate) keys: Keys,
    pub(crate) audience: Audience,
    /// Told when the connection is of no more use, though its heartbeat may still come.
    pub(crate) give_up: Notify,
    client: RwLock<Option<Client>>,
    deadline: Duration,
    in_flight: Semaphore,
    breaker: BreakerHandle,
    replies: AtomicU64,
    /// Set when a whole deadline passes with no reply to anything, so that a request that meets
    /// several shared layers does not wait for each.
    silent_until: RwLock<Option<Instant>>,
    errors: AtomicU64,
    error_metric: Counter,
    latency: Histogram,
    next_warning: Mutex<Instant>,
}

impl Link {
    pub(crate) fn new(
        keys: Keys,
        deadline: Duration,
        max_in_flight: usize,
    ) -> Result<Self, ConfigError> {
        let name = Arc::from("redis");
        let breaker = Breaker::builder().name(&name).consecutive_failures(5).probes(1);
        Ok(Self {
            keys,
            audience: Audience::default(),
            give_up: Notify::new(),
            client: RwLock::new(None),
            deadline,
            in_flight: Semaphore::new(max_in_flight.min(Semaphore::MAX_PERMITS)),
            replies: AtomicU64::new(0),
            silent_until: RwLock::new(None),
            breaker: breaker.open_for(OPEN_FOR).max_open_for(OPEN_FOR * 2).build()?.handle(),
            errors: AtomicU64::new(0),
            error_metric: Counter::new(REDIS_ERRORS, &name, &[]),
            latency: Histogram::new(REDIS_LATENCY, &name, &[]),
            next_warning: Mutex::new(Instant::now()),
        })
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.client.read().is_some()
    }

    pub(crate) fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub(crate) fn set_client(&self, client: Option<Client>) {
        *self.client.write() = client;
        *self.silent_until.write() = None;
        self.breaker.reset();
    }

    /// When a command that starts now must have ended. One call to a store has one deadline.
    pub(crate) fn deadline(&self) -> Instant {
        after(Instant::now(), self.deadline)
    }

    /// Runs a script at most once. Its keys must share a slot.
    pub(crate) async fn run<T: FromValue>(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: impl IntoIterator<Item = Value>,
        deadline: Instant,
    ) -> Result<T, StoreError> {
        let mut words = vec![Value::Bytes(script.sha.clone()), (keys.len() as i64).into()];
        words.extend(keys.iter().map(|key| Value::from(*key)).chain(arguments));
        let slot = keys.first().map_or(0, |key| fred::util::redis_keyslot(key.as_bytes()));

        let result = self.send(script, slot, words, deadline).await;
        result
            .and_then(|reply| reply.convert().map_err(describe))
            .inspect_err(|error| self.report(error))
    }

    async fn send(
        &self,
        script: &Script,
        slot: u16,
        words: Vec<Value>,
        deadline: Instant,
    ) -> Result<Value, StoreError> {
        let (_permit, had_to_wait) = match self.in_flight.try_acquire() {
            Ok(permit) => (permit, false),
            Err(_) => {
                let permit =
                    timeout_at(deadline, self.in_flight.acquire()).await.ok().and_then(Result::ok);
                (permit.ok_or_else(|| StoreError::new("too many commands in flight"))?, true)
            }
        };
        let client =
            self.client.read().clone().ok_or_else(|| StoreError::new("not connected to Redis"))?;
        let is_silent = self.silent_until.read().is_some_and(|until| Instant::now() < until);
        let ticket = (!is_silent).then(|| self.breaker.try_acquire().ok()).flatten();
        let (ticket, replies) = (
            ticket.ok_or_else(|| StoreError::new("Redis is failing"))?,
            self.replies.load(Relaxed),
        );

        let command = |name| CustomCommand::new_static(name, ClusterHash::Custom(slot), false);
        let evaluate = async {
            match client.custom(command("EVALSHA"), words.clone()).await {
                Err(error) if error.details().starts_with("NOSCRIPT") => {
                    let words = [script.source.into()].into_iter().chain(words.into_iter().skip(1));
                    client.custom(command("EVAL"), words.collect()).await
                }
                result => result,
            }
        };
        let timed_out = || Err(Error::new(ErrorKind::Timeout, "no reply within the deadline"));
        let sent = Instant::now();
        let result = timeout_at(deadline, evaluate).await.unwrap_or_else(|_| timed_out());
        self.latency.record(sent.elapsed());

        // A refusal, as from a Redis that is full, comes promptly and leaves other commands working.
        let is_unreachable = result.as_ref().is_err_and(|error| {
            matches!(
                error.kind(),
                ErrorKind::Timeout
                    | ErrorKind::IO
                    | ErrorKind::Canceled
                    | ErrorKind::Cluster
                    | ErrorKind::Routing
            )
        });
        ticket.record(match (is_unreachable, had_to_wait) {
            (false, _) => Outcome::Success,
            // It spent part of its time in our own queue.
            (true, true) => Outcome::Neutral,
            (true, false) => Outcome::Failure,
        });
        if !is_unreachable {
            self.replies.fetch_add(1, Relaxed);
        } else if !had_to_wait && self.replies.load(Relaxed) == replies {
            *self.silent_until.write() = Some(Instant::now() + self.deadline.min(OPEN_FOR));
        }
        // Only a new connection finds a new primary. In a cluster the heartbeat reaches one node.
        let is_demoted = result.as_ref().is_err_and(|error| error.details().contains("READONLY"));
        if is_demoted
            || (is_unreachable && client.is_clustered() && self.breaker.state() == State::Open)
        {
            self.give_up.notify_waiters();
        }
        result.map_err(describe)
    }

    pub(crate) fn report(&self, error: &StoreError) {
        self.errors.fetch_add(1, Relaxed);
        self.error_metric.increment();
        let (now, mut next_warning) = (Instant::now(), self.next_warning.lock());
        if now >= *next_warning {
            *next_warning = now + WARN_EVERY;
            tracing::warn!(%error, so_far = self.errors(), "a Redis command failed");
        }
    }
}

pub(crate) fn describe(error: Error) -> StoreError {
    StoreError::new(format_args!("{}: {}", error.kind().to_str(), error.details()))
}
