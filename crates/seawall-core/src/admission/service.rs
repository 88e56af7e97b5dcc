use std::task::{Context, Poll};

use tower::Service;

use super::{Admission, AdmissionFuture, Decision, Permit};
use crate::{
    context::CostScope,
    dispatch::{CloneService, Dispatch},
    protocol::{Call, Inspect, Protocol},
};

/// A service behind an [`Admission`].
///
/// It is always ready and decides in `call`, so a refused call never waits for the inner
/// service's readiness or holds it.
#[derive(Clone)]
pub struct AdmissionService<S, A, P> {
    inner: S,
    policy: A,
    protocol: P,
    skips_writes: bool,
}

crate::opaque_debug!(AdmissionService<S, A, P>);

impl<S, A, P> AdmissionService<S, A, P> {
    /// Asks `policy` about each call to `inner`.
    pub fn new(inner: S, policy: A, protocol: P) -> Self {
        Self { inner, policy, protocol, skips_writes: false }
    }

    /// Lets calls that may change something pass without being asked about.
    #[must_use]
    pub fn skipping_writes(self) -> Self {
        Self { skips_writes: true, ..self }
    }
}

crate::explain_bounds!(AdmissionService<S, A, P>);

impl<S, A, P, Req> Service<Req> for AdmissionService<S, A, P>
where
    S: Service<Req> + CloneService,
    P: Protocol<Req, S::Response, S::Error> + Inspect<Req>,
    A: Admission<P::Head>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = AdmissionFuture<S, Req, A::Permit, P::Call>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let Self { inner, policy, protocol, skips_writes } = self;
        let (mut request, decision) = if *skips_writes && !protocol.begin(&request).is_read_only() {
            (request, Decision::Skip)
        } else {
            protocol.inspect(request, |head| policy.admit_subject(head, || protocol.subject(head)))
        };
        let admitted = match decision {
            Decision::Skip => None,
            Decision::Admit(mut permit) => {
                let call = protocol.begin(&request);
                permit.start(&mut || protocol.watch_upload(&mut request));
                Some((call, permit))
            }
            Decision::Wait(decision) => {
                let call = protocol.begin_on_route(&request);
                return AdmissionFuture::waiting(
                    call,
                    decision,
                    Dispatch::later(inner.clone(), request),
                );
            }
            Decision::Refuse(refusal) => {
                return AdmissionFuture::refused(protocol.begin_on_route(&request), refusal);
            }
        };
        let sink = admitted.as_ref().and_then(|(_, permit)| permit.cost_sink());
        let _scope = sink.map(CostScope::enter);
        AdmissionFuture::admitted(admitted, Dispatch::now(inner, request))
    }
}
