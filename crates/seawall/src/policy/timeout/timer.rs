//! A timeout's state, and the times that apply where it stands.

use std::time::Duration;

use arc_swap::ArcSwap;
use seawall_core::{
    Deadline, Rejection, context::SetBy, protocol::Call, protocol::Cardinality,
    telemetry::Rejections,
};
use tokio::time::Instant;

use super::Settings;
use crate::util::counter::Counter;

#[derive(Debug)]
pub(super) struct Timer {
    pub(super) settings: ArcSwap<Settings>,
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

/// The settings that apply in one role, as they stood at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Times {
    pub(super) response: Option<Duration>,
    pub(super) response_is_default: bool,
    pub(super) overall: Option<Duration>,
    /// The shorter of those two, whatever the role.
    pub(super) shortest: Option<Duration>,
    pub(super) upload_idle: Option<Duration>,
    pub(super) body_idle: Option<Duration>,
    pub(super) body_total: Option<Duration>,
}

impl Timer {
    pub(super) fn new(settings: Settings) -> Self {
        let rejected =
            Rejections::new(&settings.name, &["timed_out", "deadline_exceeded", "upload_stalled"]);
        Self { settings: ArcSwap::from_pointee(settings), expired: Counter::default(), rejected }
    }

    #[inline]
    pub(super) fn times(&self, role: Role) -> Times {
        let Settings {
            response,
            response_is_default,
            overall,
            upload_idle,
            body_idle,
            body_total,
            ..
        } = **self.settings.load();
        let shortest = response.into_iter().chain(overall).min();
        let all = Times {
            response,
            response_is_default,
            overall,
            shortest,
            upload_idle,
            body_idle,
            body_total,
        };
        match role {
            Role::Alone => all,
            Role::Call => Times { response: None, body_idle: None, body_total: None, ..all },
            Role::Attempt => Times { overall: None, ..all },
        }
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

impl Times {
    /// A stream's head may wait for its first message. A time that the user has set holds until the
    /// method is known to stream, and a default not until it is known not to.
    #[inline]
    pub(super) fn response_for(&self, cardinality: Cardinality) -> Option<Duration> {
        match cardinality {
            Cardinality::Streaming => None,
            Cardinality::Unknown if self.response_is_default => None,
            _ => self.response,
        }
    }

    /// Whether the body must be followed, for that shows whether the method streams.
    #[inline]
    pub(super) fn must_learn(&self, cardinality: Cardinality) -> bool {
        self.response.is_some() && cardinality == Cardinality::Unknown
    }

    #[inline]
    pub(super) fn limits_body(&self) -> bool {
        self.body_idle.is_some() || self.body_total.is_some()
    }

    /// The deadline of the layers further out. Passing it is the service's failure only if the
    /// service still has nearly all the time that this layer allows.
    #[inline]
    pub(super) fn enclosing_deadline(&self) -> Option<Deadline> {
        let outer = Deadline::current()?;
        let is_fair = outer.set_by() == SetBy::Service
            && self.shortest.is_some_and(|own| outer.remaining() >= own - own / 10);
        Some(if is_fair { outer } else { Deadline::new(outer.instant(), SetBy::Caller) })
    }
}
