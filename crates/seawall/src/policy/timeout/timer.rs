//! A timeout's state, and the times that apply where it stands.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use seawall_core::{
    Deadline, Rejection, context::SetBy, protocol::Call, protocol::Cardinality,
    telemetry::Rejections,
};
use tokio::time::Instant;

use super::Settings;
use crate::util::{counter::Counter, time::AtomicDuration};

#[derive(Debug)]
pub(super) struct Timer {
    settings: Mutex<Settings>,
    times: AtomicTimes,
    pub(super) expired: Counter,
    pub(super) rejected: Rejections,
}

/// A stack splits its timeout in two, so that the layers between share one deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Alone,
    /// The outermost layer, which fixes the deadline of the whole call.
    Call,
    /// The innermost layer, where it limits one attempt.
    Attempt,
}

/// The settings that apply in one role.
#[derive(Clone, Copy, Debug)]
pub(super) struct Times<'a>(&'a AtomicTimes, Role);

/// A copy of the settings that costs a call nothing to read.
#[derive(Debug, Default)]
struct AtomicTimes {
    response: AtomicDuration,
    response_is_default: AtomicBool,
    overall: AtomicDuration,
    shortest: AtomicDuration,
    upload_idle: AtomicDuration,
    body_idle: AtomicDuration,
    body_total: AtomicDuration,
}

impl Timer {
    pub(super) fn new(settings: Settings) -> Self {
        let rejected =
            Rejections::new(&settings.name, &["timed_out", "deadline_exceeded", "upload_stalled"]);
        let (times, expired) = Default::default();
        let timer = Self { settings: Mutex::new(settings.clone()), times, expired, rejected };
        timer.update(settings);
        timer
    }

    pub(super) fn settings(&self) -> Settings {
        self.settings.lock().clone()
    }

    pub(super) fn update(&self, new: Settings) {
        let (mut settings, times) = (self.settings.lock(), &self.times);
        times.response.set(new.response);
        times.response_is_default.store(new.response_is_default, Relaxed);
        times.overall.set(new.overall);
        times.shortest.set(new.response.into_iter().chain(new.overall).min());
        times.upload_idle.set(new.upload_idle);
        times.body_idle.set(new.body_idle);
        times.body_total.set(new.body_total);
        *settings = new;
    }

    #[inline]
    pub(super) fn times(&self, role: Role) -> Times<'_> {
        Times(&self.times, role)
    }

    pub(super) fn expire(&self, why: Rejection) -> Rejection {
        self.expired.increment();
        self.rejected.count(&why);
        why
    }

    /// The same, for a call that has no response yet.
    pub(super) fn reject<Res, Err>(
        &self,
        call: &impl Call<Res, Err>,
        why: Rejection,
    ) -> Result<Res, Err> {
        self.expired.increment();
        self.rejected.reject(call, why)
    }
}

impl Role {
    /// In a stack the outer half has read it already, and knows better when the call began.
    #[inline]
    pub(super) fn callers_deadline(self, at: Option<Instant>) -> Option<Deadline> {
        at.filter(|_| self != Self::Attempt).map(|at| Deadline::new(at, SetBy::Caller))
    }
}

impl Times<'_> {
    #[inline]
    pub(super) fn response(self) -> Option<Duration> {
        self.unless(Role::Call, &self.0.response)
    }

    #[inline]
    pub(super) fn overall(self) -> Option<Duration> {
        self.unless(Role::Attempt, &self.0.overall)
    }

    /// The shorter of those two, whatever the role.
    #[inline]
    pub(super) fn shortest(self) -> Option<Duration> {
        self.0.shortest.get()
    }

    #[inline]
    pub(super) fn upload_idle(self) -> Option<Duration> {
        self.0.upload_idle.get()
    }

    #[inline]
    pub(super) fn body_idle(self) -> Option<Duration> {
        self.unless(Role::Call, &self.0.body_idle)
    }

    #[inline]
    pub(super) fn body_total(self) -> Option<Duration> {
        self.unless(Role::Call, &self.0.body_total)
    }

    #[inline]
    fn unless(self, role: Role, time: &AtomicDuration) -> Option<Duration> {
        if self.1 == role { None } else { time.get() }
    }

    /// A stream's head may wait for its first message. A time that the user has set holds until the
    /// method is known to stream, and a default not until it is known not to.
    #[inline]
    pub(super) fn response_for(&self, cardinality: Cardinality) -> Option<Duration> {
        match cardinality {
            Cardinality::Streaming => None,
            Cardinality::Unknown if self.0.response_is_default.load(Relaxed) => None,
            _ => self.response(),
        }
    }

    /// Whether the body must be followed, for that shows whether the method streams.
    #[inline]
    pub(super) fn must_learn(&self, cardinality: Cardinality) -> bool {
        cardinality == Cardinality::Unknown && self.response().is_some()
    }

    #[inline]
    pub(super) fn limits_body(&self) -> bool {
        self.body_idle().is_some() || self.body_total().is_some()
    }

    /// The deadline of the layers further out. Passing it is the service's failure only if the
    /// service still has nearly all the time that this layer allows.
    #[inline]
    pub(super) fn enclosing_deadline(&self) -> Option<Deadline> {
        Deadline::current().map(|outer| self.as_enclosing(outer))
    }

    fn as_enclosing(&self, outer: Deadline) -> Deadline {
        let is_fair = outer.set_by() == SetBy::Service
            && self.shortest().is_some_and(|own| outer.remaining() >= own - own / 10);
        if is_fair { outer } else { Deadline::new(outer.instant(), SetBy::Caller) }
    }
}
