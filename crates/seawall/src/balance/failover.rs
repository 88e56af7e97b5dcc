//! What a balancer needs of a protocol in order to send a call again.

use std::convert::Infallible;

use seawall_core::{
    BoxFuture, opaque_debug,
    protocol::{Plain, Protocol},
};

/// A protocol that may know a call to be unserved.
pub trait Failover<Req, Res, Err>: Protocol<Req, Res, Err> {
    /// What is kept of a request in order to send it again.
    type Kept;

    /// As `begin`, with the classifier of the stack that the request has come through.
    fn begin_at_endpoint(&self, request: &Req) -> Self::Call {
        self.begin(request)
    }

    /// `None` if it could not be sent again.
    fn keep(&self, request: &mut Req) -> Option<Self::Kept>;

    /// `None` if the result stands.
    fn resend(kept: &mut Self::Kept, result: &Result<Res, Err>) -> Option<NextSending<Req>>;

    /// Notes that another endpoint could have had the call, so that this one speaks only for itself.
    fn mark_one_of_several(_result: &mut Result<Res, Err>) {}

    /// Notes that this result is the last.
    fn give_up(_result: &mut Result<Res, Err>) {}
}

/// A call that is to be sent again.
pub struct NextSending<Req> {
    /// It gives `None` if the request can no longer be made whole.
    pub(crate) request: BoxFuture<Option<Req>>,
    /// Whether the same endpoint would only refuse it again.
    pub(crate) must_move: bool,
}

opaque_debug!(NextSending<Req>);

/// A plain service's error does not say how far a call got.
impl<Req, Res, Err, C> Failover<Req, Res, Err> for Plain<C>
where
    Self: Protocol<Req, Res, Err>,
{
    type Kept = Infallible;

    fn keep(&self, _request: &mut Req) -> Option<Infallible> {
        None
    }

    fn resend(kept: &mut Infallible, _result: &Result<Res, Err>) -> Option<NextSending<Req>> {
        match *kept {}
    }
}
