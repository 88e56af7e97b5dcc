//! Whether a call that got no answer is the request's fault or the server's.

use std::{
    error::Error,
    fmt,
    io::{self, ErrorKind},
};

use hyper_util::client::legacy;
use seawall_core::{Rejection, SharedFailure};
use tower::BoxError;

use super::socket::ClosedWhileIdle;
use crate::http::transport::{self, AnyError};

/// Marks an error that a healthy server would have led to as well.
#[derive(Debug)]
pub(super) enum RequestAtFault {
    Refused(BoxError),
    BrokenBody(BoxError),
}

impl fmt::Display for RequestAtFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused(_) => "the server does not take such a request",
            Self::BrokenBody(_) => "the request's body broke",
        })
    }
}

impl Error for RequestAtFault {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        let (Self::Refused(error) | Self::BrokenBody(error)) = self;
        Some(&**error)
    }
}

/// Marks the error of a connection that was never made.
#[derive(Debug)]
pub(super) struct NotConnected(pub(super) BoxError);

impl fmt::Display for NotConnected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot connect")
    }
}

impl Error for NotConnected {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

pub(in crate::http) fn is_failure_to_connect(cause: &AnyError) -> bool {
    cause.is::<NotConnected>() || cause.downcast_ref().is_some_and(legacy::Error::is_connect)
}

pub(in crate::http) fn was_closed_while_idle(cause: &AnyError) -> bool {
    cause
        .downcast_ref()
        .and_then(io::Error::get_ref)
        .is_some_and(|inner| inner.is::<ClosedWhileIdle>())
}

/// Whether the server closed the connection without a word, as it does one that has been idle.
pub(super) fn was_hung_up_on(error: &BoxError) -> bool {
    let is_reset = |error: &io::Error| {
        // The last is a close without TLS's `close_notify`.
        matches!(
            error.kind(),
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof
        )
    };
    causes(error).any(|cause| {
        cause.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
            || cause.downcast_ref().is_some_and(is_reset)
    })
}

pub(super) fn rejection_for(error: &BoxError) -> Rejection {
    let text = transport::describe(&**error);
    tracing::debug!(error = text, "no answer from the endpoint");
    let failure = SharedFailure::from_error(&text);
    match error.downcast_ref() {
        Some(RequestAtFault::BrokenBody(_)) => Rejection::UploadBroken,
        _ if blames_request(error) => Rejection::Unsendable(failure),
        _ => Rejection::Unreachable(failure),
    }
}

pub(super) fn blames_request(error: &BoxError) -> bool {
    // hyper-util hides its kinds of error. Only those for a request that it refuses have no source.
    let is_refusal = |error: &legacy::Error| !error.is_connect() && error.source().is_none();
    causes(error).any(|cause| {
        cause.is::<RequestAtFault>()
            || cause.downcast_ref().is_some_and(hyper::Error::is_user)
            || cause.downcast_ref().is_some_and(is_refusal)
    })
}

fn causes(error: &BoxError) -> impl Iterator<Item = &AnyError> {
    transport::causes(&**error)
}
