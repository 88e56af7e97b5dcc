//! How the layers inside tell the permits outside why an attempt has ended.
//!
//! An attempt ends from the inside out, within one poll or one drop. Whatever starts that clears the
//! record, each layer adds what it knows, and each permit reads what is there when it is settled.

use std::time::Duration;

use super::{CURRENT, read};

/// Whose doing it was that an attempt got no good answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blame {
    /// It never reached a server.
    Unsent,
    /// One of a balancer's endpoints broke, hung or could not be reached, while another is well.
    Endpoint,
    /// The service answered, with a failure for this route or method.
    Target,
    /// The service shed it.
    Overload,
    /// Its caller stalled, sent nonsense or was refused by a layer.
    Caller,
    /// It spent its time in a queue of our own.
    Queue,
}

/// What is known of the attempt that is ending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptEnd {
    /// `None` after a success, or if no layer can tell.
    pub blame: Option<Blame>,
    /// How long it waited in the queues of layers further in.
    pub queued: Duration,
    /// How long its stack's breaker will now refuse the same call. It is zero outside that stack.
    pub refused_for: Duration,
}

impl AttemptEnd {
    pub(super) const NONE: Self =
        Self { blame: None, queued: Duration::ZERO, refused_for: Duration::ZERO };

    /// For a permit that is being settled or dropped.
    #[inline]
    pub fn current() -> Self {
        read(|current| current.ending).unwrap_or_default()
    }

    /// For a layer that is about to poll or drop an attempt, and then to settle a permit.
    #[inline]
    pub fn clear() {
        Self::change(|ending| *ending = Self::NONE);
    }

    /// Lays the blame, in place of any that a layer further in has laid.
    pub fn blame(blame: Blame) {
        Self::change(|ending| ending.blame = Some(blame));
    }

    /// Says that the same call would be refused for this long.
    #[inline]
    pub fn refuse_for(time: Duration) {
        Self::change(|ending| ending.refused_for = time);
    }

    pub(crate) fn add_queued(time: Duration) {
        Self::change(|ending| ending.queued += time);
    }

    #[inline]
    fn change(change: impl FnOnce(&mut Self)) {
        _ = CURRENT.try_with(|current| change(&mut current.borrow_mut().ending));
    }
}
