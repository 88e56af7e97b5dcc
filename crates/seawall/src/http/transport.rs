//! What an error from hyper, or from a client that is built on it, says of how far a call got.

use std::{error::Error, iter};

use super::delivery::Unserved;

pub(super) type AnyError = dyn Error + 'static;

pub(super) fn causes(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    iter::successors(Some(error), |error| (*error).source())
}

/// The error and all its causes, in one line.
#[cfg(any(feature = "client", feature = "reqwest"))]
pub(super) fn describe(error: &AnyError) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// `None` if the server may have acted on the call.
pub(super) fn unsent(error: &AnyError) -> Option<Unserved> {
    if causes(error).any(is_failure_to_connect) {
        return Some(Unserved::Refused);
    }
    if causes(error).any(|cause| is_from_server(cause, h2::Reason::REFUSED_STREAM)) {
        return Some(Unserved::StreamRefused);
    }
    causes(error).any(is_unprocessed).then_some(Unserved::Unprocessed)
}

fn is_failure_to_connect(cause: &AnyError) -> bool {
    #[cfg(feature = "client")]
    if super::upstream::is_failure_to_connect(cause) {
        return true;
    }
    #[cfg(feature = "tonic")]
    if cause.is::<tonic::ConnectError>() {
        return true;
    }
    cause
        .downcast_ref()
        .is_some_and(|error: &std::io::Error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}

/// h2 gives a server's GOAWAY only to the streams past its last id (RFC 9113, section 8.7). hyper
/// cancels only requests that it has not begun to write.
fn is_unprocessed(cause: &AnyError) -> bool {
    #[cfg(feature = "client")]
    if super::upstream::was_closed_while_idle(cause) {
        return true;
    }
    // After any other GOAWAY, it may be this call that the server objects to.
    let is_go_away = cause.downcast_ref().is_some_and(h2::Error::is_go_away);
    (is_go_away && is_from_server(cause, h2::Reason::NO_ERROR))
        || cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
}

fn is_from_server(cause: &AnyError, reason: h2::Reason) -> bool {
    cause
        .downcast_ref()
        .is_some_and(|error: &h2::Error| error.is_remote() && error.reason() == Some(reason))
}
