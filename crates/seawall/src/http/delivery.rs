//! How far a request got, by its response.

use http::Response;
use seawall_core::{Cause, Rejection, protocol::Delivery};

use crate::http::{
    FallbackUsed,
    grpc::{self, code},
};

/// In the extensions of the response for a call that can be sent again whatever the retry policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "client"), allow(dead_code))]
pub(crate) enum Unserved {
    /// No connection could be made.
    Refused,
    /// The connection was being retired, and the server did nothing with the call.
    Unprocessed,
    /// The server had no room for another stream.
    StreamRefused,
    /// It changes nothing, and its connection was closed before any answer came.
    Dropped,
}

/// Makes a call that will not be sent again count as the failure that it is.
pub(crate) fn give_up<B>(response: &mut Response<B>) {
    if let Some(why @ (Unserved::Unprocessed | Unserved::StreamRefused)) =
        response.extensions_mut().get_mut()
    {
        *why = Unserved::Refused;
    }
}

/// In the extensions of a response to a retry, where an earlier attempt got no answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Repeated;

/// Of the latest attempt alone.
pub(crate) fn delivery<B>(response: &Response<B>) -> Delivery {
    let marks = response.extensions();
    match (marks.get(), marks.get()) {
        _ if marks.get().is_some_and(|why: &Unserved| *why != Unserved::Dropped) => {
            Delivery::NotSent
        }
        (Some(FallbackUsed(Cause::CircuitOpen | Cause::Overload)), _) => Delivery::NotSent,
        (Some(FallbackUsed(_)), _) => Delivery::Unknown,
        (None, Some(rejection)) => of_rejection(rejection),
        (None, None) if has_given_up(response) => Delivery::Unknown,
        (None, None) => Delivery::Answered,
    }
}

fn of_rejection(rejection: &Rejection) -> Delivery {
    match rejection {
        Rejection::RateLimited { .. }
        | Rejection::Overloaded
        | Rejection::CircuitOpen { .. }
        | Rejection::KnownAbsent
        | Rejection::Denied
        | Rejection::NoEndpoint
        | Rejection::Unsendable(_)
        | Rejection::OutsideBasePath => Delivery::NotSent,
        _ => Delivery::Unknown,
    }
}

/// Such a response comes from something on the way, and the service itself may still be at work.
fn has_given_up<B>(response: &Response<B>) -> bool {
    // 408 is what tower-http's timeout gives, and 520 and 524 are Cloudflare's.
    matches!(response.status().as_u16(), 408 | 502 | 504 | 520 | 524)
        || matches!(
            grpc::status(response.headers()),
            Some(code::DEADLINE_EXCEEDED | code::CANCELLED)
        )
}
