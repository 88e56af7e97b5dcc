use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;

use super::{Admission, Door, Gate, GatedFuture, Pass};
use crate::{
    dispatch::{Dispatch, opaque_debug},
    key::{Access, Facts, ReadRequest},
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
    #[inline(always)]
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

    /// Admitted and exempt calls leave by one way, so that the inner future is built in its place.
    #[inline(always)]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let mut pass = 'decision: {
            let Some(door) = &self.door else { break 'decision None };
            let mut facts = Facts::USUAL;
            if !door.reader.is_blank() {
                (request, facts) = door.reader.read(request);
            }
            let begin = || self.protocol.begin(&request);
            match facts.access {
                Access::Limited if !G::READS_ONLY || begin().is_read_only() => {}
                Access::Denied => return GatedFuture::refused(begin(), door.deny()),
                _ => break 'decision None,
            }
            if let Some(pass) = door.gate.enter_at_once(&facts, &door.tally.admitted) {
                break 'decision Some(pass);
            }
            match door.enter(facts) {
                Admission::Now(pass) => Some(pass),
                Admission::Later(decision) => {
                    let (call, inner) = (begin(), self.inner.clone());
                    return GatedFuture::queued(call, decision, Dispatch::later(inner, request));
                }
                Admission::Refused(refusal) => return GatedFuture::refused(begin(), refusal),
            }
        };
        let mut call = None;
        if let Some(pass) = pass.as_mut().filter(|pass| !pass.is_spent()) {
            call = Some(self.protocol.begin(&request));
            pass.start(|| self.protocol.watch_upload(&mut request));
        }
        GatedFuture::passing(call, pass, Dispatch::now(&mut self.inner, request))
    }
}
