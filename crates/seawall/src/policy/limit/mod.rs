//! Admits calls at no more than a set rate.
//!
//! ```
//! use seawall::{Rejection, prelude::*};
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let limit = RateLimit::per_minute(60).burst(1).by_key(|user: &&str| *user).build()?;
//! let service = limit.layer(service_fn(async |_user: &'static str| Ok::<_, BoxError>(())));
//!
//! service.clone().oneshot("ada").await?;
//! service.clone().oneshot("bo").await?;
//! let refused = service.oneshot("ada").await.unwrap_err();
//! assert!(matches!(refused.downcast_ref(), Some(Rejection::RateLimited { .. })));
//! # Ok(()) }
//! ```
//!
//! | Shape | Chosen by | Admits |
//! |---|---|---|
//! | Token bucket (GCRA) | A period under an hour, or `burst` | A burst at once, and in any interval `t` at most `burst + rate × t` |
//! | Fixed window | A period of an hour or more, `fixed_window` or `calendar_window` | The count in each window, which starts with a key's first call or by the UTC calendar |
//! | Sliding window | `sliding_window` | Never more than the count in any one period |
//! | Leaky bucket | `leaky_bucket` | No burst: calls leave evenly spaced, and those that find the queue full are refused |
//! | Warm-up | `warm_up` | As a leaky bucket, but slower at first, as Guava's `SmoothWarmingUp` does |
//!
//! The first three refuse at once, unless `queue` or `max_wait` is set. Any shape can give each key
//! [its own rate](RateLimitBuilder::plan_by), or run in [shadow](RateLimitBuilder::shadow) to show
//! what it would refuse.
//!
//! | Setting | Default |
//! |---|---|
//! | `burst` | the count for one period |
//! | `cost_by` | 1 |
//! | `metered`, `refund_if`, `reset_if` | off: a call pays its cost however it ends |
//! | `queue` | none; 1,024 for a warm-up, or if only `max_wait` is set |
//! | `max_wait` | 1 s, plus a warm-up's period or the time that a leaky bucket's queue takes to drain |
//! | `cold_factor` | 3 |
//! | `quota_headers` | off |
//! | `max_keys` | 100,000 |
//! | `shared` | no: each instance has its own buckets |
//! | `without_store` | each instance applies the whole limit by itself |
//!
//! # Several limits, and costs that are known afterwards
//!
//! A call is charged to all of a layer's limits or to none. A [metered](RateLimitBuilder::metered)
//! limit takes an estimate, and the code inside tells it the real [`Cost`].
//!
//! ```
//! use axum::{Router, routing::post};
//! use seawall::{http::Parts, limit::{Cost, Ending}, prelude::*};
//!
//! let calls = RateLimit::per_second(10).name("calls");
//! let words = RateLimit::per_day(10_000).name("words").cost_by(|_: &Parts| 100).metered();
//! let limit = calls.and(words).by_header("x-api-key").refund_if(Ending::Failed).quota_headers();
//!
//! async fn echo(text: String) -> String {
//!     Cost::current().add(text.split_whitespace().count() as u32);
//!     text
//! }
//! let app: Router = Router::new().route("/echo", post(echo)).layer(limit.build()?.http());
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! # Locking out after failures
//!
//! Each attempt takes its token before it is made, so concurrent guesses cannot pass the limit.
//!
//! ```
//! use seawall::{Error, limit::Ending, prelude::*};
//!
//! struct Login {
//!     account: String,
//!     address: std::net::IpAddr,
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall::ConfigError> {
//! let accounts = RateLimit::per_hour(5).by_key(|it: &Login| it.account.clone()).reset_if(Ending::Served);
//! // A success must not reset an address, or a guesser could log in to an account of its own.
//! let addresses = RateLimit::per_hour(20).by_key(|it: &Login| it.address).refund_if(Ending::Served);
//! let logins = accounts.and(addresses).build()?;
//!
//! for guess in 1..=6 {
//!     let login = Login { account: "ada".into(), address: [192, 0, 2, 1].into() };
//!     // A wrong password must be an `Err`, since any `Ok` is a success.
//!     let result = logins.run_with(login, async || Err::<(), _>("wrong password")).await;
//!     assert_eq!(matches!(result, Err(Error::Rejected(_))), guess == 6);
//! }
//! # Ok(()) }
//! ```
//!
//! # Waiting
//!
//! Waiters go in order of arrival and hold no tokens, so one that leaves wastes nothing. tokio's
//! timer ticks each millisecond. A waiter that it wakes up to 2 ms late does not delay those
//! behind it, so that rates above 1,000 a second are reached. Under several limits, a call waits
//! only if each limit that refuses it lets calls wait.
//!
//! A [shared](RateLimitBuilder::shared) limiter with one limit gives each waiter its turn in the
//! store when it arrives, so there a waiter that leaves does not make room: its turn goes unused.
//!
//! # Headers
//!
//! Every refusal has `Retry-After`: the longest of its limits' waits, rounded up to at least 1.
//! `quota_headers` adds `RateLimit` and `RateLimit-Policy` as in
//! draft-ietf-httpapi-ratelimit-headers-11, with an item for each limit. Its `r` is the tokens that
//! are left, and its `t` the seconds until there is another.

mod buckets;
mod builder;
mod conversion;
mod debit;
mod fleet;
mod gcra;
mod handle;
mod lease;
mod log;
mod meter;
mod meters;
mod names;
mod operator;
mod permit;
mod plans;
mod quota;
mod request;
mod reservation;
mod settings;
mod shared_key;
#[cfg(test)]
mod tests;
mod transaction;
mod warm_up;
mod window;

#[cfg(feature = "config")]
use std::sync::Arc;
use std::time::Duration;

pub use seawall_core::{Ending, context::Cost};
use seawall_core::{
    admission::{AdmissionLayer, AdmissionService},
    policy::Policy,
    protocol::{ProtocolKind, ServiceId},
    run_methods,
    settings::Configurable,
    watch::{Command, CommandFuture, Visit, Watched},
};
use serde_json::Value;

use self::{
    buckets::Buckets,
    request::{Limit, LimitExtractor, Limits},
    settings::Rate,
};
pub use self::{
    builder::RateLimitBuilder, fleet::WithoutStore, handle::RateLimitHandle, plans::PlanLookup,
    quota::Plan, reservation::Reservation,
};
#[cfg(feature = "config")]
pub(crate) use self::{builder::TAKEN, names::automatic_name};
pub(crate) use self::{permit::LimitPermit, settings::Settings};
use crate::{
    key::{Extract, Extractor, Global, PerRequest},
    util::{admission_by_layer, into_layer, plain_layer},
};

/// A layer that admits calls at no more than a set rate, or than each of several.
#[derive(Clone, Debug)]
pub struct RateLimit<K: Extractor = Global>(AdmissionLayer<Limits<K>>);

impl RateLimit {
    /// `count` tokens in each `period`: a token bucket, or from an hour on a fixed window.
    pub fn per(count: u32, period: Duration) -> RateLimitBuilder {
        RateLimitBuilder::new(Settings { rate: Rate { count, period }, ..Settings::default() })
    }

    /// A token bucket that gains `count` tokens a second.
    pub fn per_second(count: u32) -> RateLimitBuilder {
        Self::per(count, Duration::from_secs(1))
    }

    /// A token bucket that gains `count` tokens a minute.
    pub fn per_minute(count: u32) -> RateLimitBuilder {
        Self::per(count, Duration::from_mins(1))
    }

    /// `count` tokens in the hour from a key's first call.
    pub fn per_hour(count: u32) -> RateLimitBuilder {
        Self::per(count, Duration::from_hours(1))
    }

    /// `count` tokens in the 24 hours from a key's first call.
    pub fn per_day(count: u32) -> RateLimitBuilder {
        Self::per(count, Duration::from_hours(24))
    }
}

impl<K: Extractor> RateLimit<K> {
    run_methods!();

    /// A handle that reads this limiter and takes tokens from it.
    pub fn handle(&self) -> RateLimitHandle {
        RateLimitHandle::following(self.0.policy().current.clone())
    }

    fn limits(&self) -> &[Limit<K>] {
        &self.0.policy().all
    }

    /// The same limiter, with other ways of reading requests.
    fn reading<M: Extractor>(
        &self,
        map: impl Fn(&LimitExtractor<K>) -> LimitExtractor<M>,
    ) -> RateLimit<M> {
        let limit =
            |it: &Limit<K>| Limit { buckets: it.buckets.clone(), extractor: map(&it.extractor) };
        let (all, current) =
            (self.limits().iter().map(limit).collect(), self.0.policy().current.clone());
        RateLimit(self.0.with_policy(Limits { all, current }))
    }

    pub(crate) fn per_request<T>(&self) -> RateLimit<PerRequest<T>>
    where
        K: Extract<T>,
    {
        self.reading(LimitExtractor::per_request)
    }

    /// Whether both are one limiter.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.is(&other.0)
    }

    /// The same policy, for one of the services that it wraps.
    pub(crate) fn for_service(&self, service: ServiceId) -> Self {
        let own = |extractor: &LimitExtractor<K>| extractor.key.for_service(service);
        if self.limits().iter().all(|limit| own(&limit.extractor).is_none()) {
            return self.clone();
        }
        self.reading(|it| LimitExtractor {
            key: own(it).unwrap_or_else(|| it.key.clone()),
            ..it.clone()
        })
    }
}

/// A config makes each limit as a limiter of its own, so that a reload can keep some and not others.
#[cfg(feature = "config")]
impl<K: Extractor> RateLimit<K> {
    /// One of its limits.
    pub(crate) fn only(&self, name: &str) -> Option<Self> {
        let limit = self.limits().iter().find(|limit| *limit.buckets.settings.name == *name)?;
        Some(Self(self.0.with_policy(Limits::new(vec![limit.clone()]))))
    }

    /// The name of one of its limits that `other` does not have.
    pub(crate) fn name_not_in(&self, other: &Self) -> Option<Arc<str>> {
        let mut names = self.limits().iter().map(|limit| &limit.buckets.settings.name);
        names.find(|name| other.only(name).is_none()).cloned()
    }

    /// This policy's way of reading requests, over the state of another.
    pub(crate) fn with_state_of(&self, other: &Self) -> Self {
        let limits = self.limits().iter().zip(other.limits());
        let limits =
            limits.map(|(own, other)| Limit { buckets: other.buckets.clone(), ..own.clone() });
        Self(self.0.with_policy(Limits::new(limits.collect())))
    }

    pub(crate) fn joined(self, other: Self) -> Self {
        Self(self.0.with_policy(Limits::new([self.limits(), other.limits()].concat())))
    }

    /// The limiter that takes this one's place, and what has this one's handles act on it.
    pub(crate) fn hand_over(&self, new: Option<Self>) -> (Option<Self>, impl FnOnce() + use<K>) {
        let current = self.0.policy().current.clone();
        let buckets =
            new.as_ref().map_or_else(Arc::default, |new| new.0.policy().current.load_full());
        let new = new.map(|new| {
            Self(new.0.with_policy(Limits { all: new.limits().into(), current: current.clone() }))
        });
        (new, move || current.store(buckets))
    }
}

impl<T> RateLimit<PerRequest<T>> {
    /// A handle on the buckets that this request would be charged to, under its plan and the lists
    /// of networks. For HTTP, give the request's `Parts`.
    pub fn handle_for(&self, request: &T) -> RateLimitHandle {
        RateLimitHandle::on(self.limits().iter().map(|limit| limit.bucket(request)).collect())
    }
}

impl<K: Extractor> Policy for RateLimit<K> {
    type Service<S, P> = AdmissionService<S, Self, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        AdmissionService::new(inner, self.for_service(protocol.service()), protocol)
    }
}

/// These are the settings of its first limit.
impl<K: Extractor> Configurable for RateLimit<K> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        self.limits()[0].buckets.latest.load().0.clone()
    }

    fn can_update(&self, new: &Settings) -> bool {
        self.limits()[0].buckets.can_update(new)
    }

    fn update(&self, new: Settings) {
        self.limits()[0].buckets.update(new);
    }
}

impl<K: Extractor> Watched for RateLimit<K> {
    fn snapshot(&self) -> Option<Value> {
        self.handle().snapshot()
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        self.handle().command(command)
    }

    fn members(&self, visit: &mut Visit<'_>) {
        self.handle().members(visit);
    }
}

admission_by_layer!(RateLimit gives LimitPermit);
plain_layer!(RateLimit<K: Extractor>);
into_layer!(RateLimitBuilder => RateLimit<K: Extractor>, named by or_name);
