//! What a call's callers have said of it, which can cross from one service to the next.

use std::{num::NonZeroU32, time::Duration};

/// Which calls a bulkhead sheds first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Admitted while under 60% of the limit is in use. It never queues.
    Low,
    /// Admitted while under 85% of the limit is in use.
    Normal,
    /// Admitted up to the limit, ahead of any queue.
    High,
}

crate::words!(Priority { "low" => Low, "normal" => Normal, "high" => High });

/// The part of a context that a request can carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// How long the caller will wait for the response's head.
    pub timeout: Option<Duration>,
    /// How long it will wait once the request's body has been read, if that is not known yet.
    pub after_upload: Option<Duration>,
    /// How much the call matters.
    pub priority: Option<Priority>,
    /// Whether a caller will make the call again if it fails, so that nothing further in should.
    pub is_retried: bool,
    /// Whether it is an open circuit's probe. If each circuit on its way passed only one in many, a
    /// recovery would take minutes to find.
    pub is_probe: bool,
    /// A hash of the address that the request came from. It is never passed on.
    pub caller: Option<NonZeroU32>,
}

/// Which services are sent a call's hints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipients {
    /// Not those that a request names by a public host, for they may be someone else's.
    Private,
    /// Every one.
    All,
}

/// The hints that hold for every call inside a call. Its times become deadlines instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inherited {
    /// How much the call matters.
    pub priority: Option<Priority>,
    /// Whether a caller will make the call again if it fails.
    pub is_retried: bool,
    /// Whether it is an open circuit's probe.
    pub is_probe: bool,
    /// Whom a server does the call for, so that one caller's failures are not held against another.
    pub caller: Option<NonZeroU32>,
}

impl Inherited {
    /// Nothing has been said.
    pub const NONE: Self =
        Self { priority: None, is_retried: false, is_probe: false, caller: None };

    /// These, and what was `known` before them.
    #[inline]
    pub(super) fn or(self, known: Self) -> Self {
        Self {
            priority: self.priority.or(known.priority),
            is_retried: self.is_retried || known.is_retried,
            is_probe: self.is_probe || known.is_probe,
            caller: self.caller.or(known.caller),
        }
    }
}

impl From<Hints> for Inherited {
    #[inline]
    fn from(Hints { priority, is_retried, is_probe, caller, .. }: Hints) -> Self {
        Self { priority, is_retried, is_probe, caller }
    }
}
