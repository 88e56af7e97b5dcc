use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;

use super::{Admission, Door, Gate, GatedFuture, Pass};
use crate::{
    Rejection,
    dispatch::{Dispatch, opaque_debug},
    key::{Access, ReadRequest},
    protocol::{Call, Protocol},
};

/// A service behind a limiter, a bulkhead, a key filter or a keyed breaker.
///
/// It is always ready and decides in `call`, so a refused call never waits for the inner
/// service's readiness or holds it.
pub struct Gated<S, G, K, P> {
    inner: S,
    door: Option<Arc<Door<G, K>>>,
    protocol: P,
}

opaque_debug!(Gated<S, G, K, P>);

impl<S, G, K, P> Gated<S, G, K, P> {
    pub(crate) fn new(inner: S, door: Option<Arc<Door<G, K>>>, protocol: P) -> Self {
        Self { inner, door, protocol }
    }
}

impl<S: Clone, G, K, P: Clone> Clone for Gated<S, G, K, P> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.door.clone(), self.protocol.clone())
    }
}

impl<S, G, K, P, Req> Service<Req> for Gated<S, G, K, P>
where
    S: Service<Req> + Clone,
    G: Gate,
    P: Protocol<Req, S::Response, S::Error>,
    K: ReadRequest<Req, P>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = GatedFuture<S, Req, G::Pass, P::Call>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let Some(door) = &self.door else {
            return GatedFuture::exempt(Dispatch::now(&mut self.inner, request));
        };
        let (mut request, facts) = door.reader.read(request);
        let call = self.protocol.begin(&request);
        let admission = match facts.access {
            Access::Limited if !G::READS_ONLY || call.is_read_only() => {
                G::enter(&door.gate, &facts)
            }
            Access::Denied => Admission::Refused(Rejection::Denied.into()),
            _ => return GatedFuture::exempt(Dispatch::now(&mut self.inner, request)),
        };
        match door.tally.count(admission) {
            Admission::Now(mut pass) => {
                pass.start(|| self.protocol.watch_upload(&mut request));
                GatedFuture::admitted(call, pass, Dispatch::now(&mut self.inner, request))
            }
            Admission::Later(decision) => {
                GatedFuture::queued(call, decision, Dispatch::later(self.inner.clone(), request))
            }
            Admission::Refused(refusal) => GatedFuture::refused(call, refusal),
        }
    }
}
