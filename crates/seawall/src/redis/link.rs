//! Sending a script to Redis, behind a deadline, a cap and a breaker.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fred::{
    error::{Error, ErrorKind},
    types::{FromValue, Value},
};
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use seawall_core::{
    ConfigError, Outcome,
    telemetry::{Counter, Histogram},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use tracing::Instrument;

use crate::{
    policy::breaker::{Breaker, BreakerHandle},
    redis::{
        dialer::describe,
        script::Script,
        session::{Context, Session},
    },
    store::StoreError,
    util::{
        metrics::{REDIS_ERRORS, REDIS_LATENCY},
        span,
        time::after,
    },
};

const WARN_EVERY: Duration = Duration::from_secs(10);
const OPEN_FOR: Duration = Duration::from_secs(1);
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a call to the store may take, with all its commands.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Patience {
    /// A request may be waiting, so it fails at once while Redis does.
    Request(Instant),
    /// Nobody waits, so it gets through even where Redis is too slow for requests.
    Background(Instant),
}

impl Patience {
    pub(crate) fn background() -> Self {
        Self::Background(Instant::now() + BACKGROUND_TIMEOUT)
    }
}

/// A script with its keys and arguments, for [`Link::run_all`].
pub(crate) struct Invocation {
    script: &'static Script,
    slot: u16,
    words: Vec<Value>,
}

impl Invocation {
    /// In a cluster, the keys must share a slot.
    pub(crate) fn new(
        script: &'static Script,
        keys: impl IntoIterator<Item = String>,
        arguments: impl IntoIterator<Item = Value>,
    ) -> Self {
        let (slot, words) = slot_and_words(keys, arguments);
        Self { script, slot, words }
    }
}

/// The slot of the first key, and what follows the script in an `EVAL`.
fn slot_and_words(
    keys: impl IntoIterator<Item: Into<Value>>,
    arguments: impl IntoIterator<Item = Value>,
) -> (u16, Vec<Value>) {
    let mut words = vec![Value::Null];
    words.extend(keys.into_iter().map(Into::into));
    words[0] = (words.len() as i64 - 1).into();
    let slot = words.get(1).and_then(Value::as_bytes).map_or(0, fred::util::redis_keyslot);
    words.extend(arguments);
    (slot, words)
}

pub(crate) struct Link {
    pub(crate) context: Arc<Context>,
    /// Or why there is none.
    session: RwLock<Result<Arc<Session>, StoreError>>,
    pub(crate) command_timeout: Duration,
    #[cfg_attr(not(feature = "config"), expect(dead_code))]
    max_in_flight: usize,
    in_flight: Semaphore,
    /// When Redis last confirmed an invalidation.
    pub(crate) last_change: Mutex<Option<Instant>>,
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
        context: Context,
        command_timeout: Duration,
        max_in_flight: usize,
    ) -> Result<Self, ConfigError> {
        let name = Arc::from("redis");
        let breaker = Breaker::builder().name(&name).consecutive_failures(5).probes(1);
        Ok(Self {
            context: Arc::new(context),
            session: RwLock::new(Err(StoreError::new("it has not answered yet"))),
            command_timeout,
            max_in_flight,
            in_flight: Semaphore::new(max_in_flight.min(Semaphore::MAX_PERMITS)),
            last_change: Mutex::default(),
            replies: AtomicU64::new(0),
            silent_until: RwLock::new(None),
            breaker: breaker.open_for(OPEN_FOR).max_open_for(OPEN_FOR * 2).build()?.handle(),
            errors: AtomicU64::new(0),
            error_metric: Counter::new(REDIS_ERRORS, &name, &[]),
            latency: Histogram::new(REDIS_LATENCY, &name, &[]),
            next_warning: Mutex::new(Instant::now()),
        })
    }

    #[cfg(feature = "config")]
    pub(crate) fn has_settings_of(&self, other: &Self) -> bool {
        let settings = |link: &Self| {
            (
                link.context.dialer.config.clone(),
                link.context.keys.events(),
                link.command_timeout,
                link.max_in_flight,
            )
        };
        settings(self) == settings(other)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.session.read().is_ok()
    }

    pub(crate) fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub(crate) fn set_session(&self, session: Result<Arc<Session>, StoreError>) {
        *self.session.write() = session;
        *self.silent_until.write() = None;
        self.breaker.reset();
    }

    pub(crate) fn session(&self) -> Result<Arc<Session>, StoreError> {
        let session = self.session.read().clone();
        session.map_err(|why| {
            StoreError::new(format_args!("not connected to Redis: {}", why.problem()))
        })
    }

    /// For a call that starts now, on behalf of a request.
    pub(crate) fn patience(&self) -> Patience {
        Patience::Request(after(Instant::now(), self.command_timeout))
    }

    /// Runs a script at most once. Its keys must share a slot.
    pub(crate) async fn run<T: FromValue>(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: impl IntoIterator<Item = Value>,
        patience: Patience,
    ) -> Result<T, StoreError> {
        let (slot, words) = slot_and_words(keys.iter().copied(), arguments);
        let reply = async {
            let session = self.session()?;
            // fred's future is large, and a debug build would copy it in every frame above this.
            let evaluate = Box::pin(session.evaluate(script, slot, &words));
            let reply = self.bounded(evaluate, patience).await?;
            reply.convert().map_err(describe)
        };
        self.traced(script.name, reply).await
    }

    /// Runs each script at most once, all in one round trip to each node. They count as one
    /// command, and fail as one, though some may have run.
    pub(crate) async fn run_all(
        &self,
        scripts: Vec<Invocation>,
        patience: Patience,
    ) -> Result<Vec<Value>, StoreError> {
        let name = scripts.first().map_or("", |first| first.script.name);
        let replies = async {
            let session = self.session()?;
            let replies = join_all(
                scripts.iter().map(|it| Box::pin(session.evaluate(it.script, it.slot, &it.words))),
            );
            self.bounded(async { replies.await.into_iter().collect() }, patience).await
        };
        self.traced(name, replies).await
    }

    async fn traced<T>(
        &self,
        script: &str,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let span = span::redis(script);
        call.instrument(span.clone()).await.inspect_err(|error| {
            span::fail(&span, None);
            self.report(error);
        })
    }

    async fn bounded<T>(
        &self,
        command: impl Future<Output = Result<T, Error>>,
        patience: Patience,
    ) -> Result<T, StoreError> {
        match patience {
            Patience::Request(deadline) => self.guarded(command, deadline).await?,
            Patience::Background(deadline) => self.timed(command, deadline).await,
        }
        .map_err(describe)
    }

    /// Sends a command unless too many are under way or Redis is failing, which is the outer error.
    async fn guarded<T>(
        &self,
        command: impl Future<Output = Result<T, Error>>,
        deadline: Instant,
    ) -> Result<Result<T, Error>, StoreError> {
        let (_permit, had_to_wait) = match self.in_flight.try_acquire() {
            Ok(permit) => (permit, false),
            Err(_) => {
                let permit =
                    timeout_at(deadline, self.in_flight.acquire()).await.ok().and_then(Result::ok);
                (permit.ok_or_else(|| StoreError::new("too many commands in flight"))?, true)
            }
        };
        let is_silent = self.silent_until.read().is_some_and(|until| Instant::now() < until);
        let ticket = (!is_silent).then(|| self.breaker.try_acquire().ok()).flatten();
        let (ticket, replies) = (
            ticket.ok_or_else(|| StoreError::new("Redis is failing"))?,
            self.replies.load(Relaxed),
        );
        let result = self.timed(command, deadline).await;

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
            *self.silent_until.write() = Some(Instant::now() + self.command_timeout.min(OPEN_FOR));
        }
        Ok(result)
    }

    async fn timed<T>(
        &self,
        command: impl Future<Output = Result<T, Error>>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let timed_out = |_| Err(Error::new(ErrorKind::Timeout, "no reply within the deadline"));
        let sent = Instant::now();
        let result = timeout_at(deadline, command).await.unwrap_or_else(timed_out);
        self.latency.record(sent.elapsed());
        if result.as_ref().is_err_and(|error| error.details().contains("READONLY")) {
            self.context.check_now.notify_one();
        }
        result
    }

    pub(crate) fn report(&self, error: &StoreError) {
        self.errors.fetch_add(1, Relaxed);
        self.error_metric.increment();
        let (now, mut next_warning) = (Instant::now(), self.next_warning.lock());
        if now >= *next_warning {
            *next_warning = now + WARN_EVERY;
            let what = if self.is_connected() {
                "a Redis command failed"
            } else {
                "nothing is shared until Redis is reached"
            };
            tracing::warn!(%error, so_far = self.errors(), "{what}");
        }
    }
}
