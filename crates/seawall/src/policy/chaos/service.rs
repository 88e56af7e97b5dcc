use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use seawall_core::{
    Rejection, SharedFailure,
    admission::Permit,
    dispatch::{CloneService, Dispatch, take},
    explain_bounds, opaque_debug,
    policy::Policy,
    protocol::{Call, Protocol, ProtocolKind},
    watch::{Visit, Watched},
};
use tokio::time::{Instant, Sleep, sleep_until};
use tower::Service;

use super::{Chaos, Fault};
use crate::util::time::after;

/// A stack's place for it. An `Option` would make an `Either` of the service, whose bounds the
/// compiler cannot prove for a boxed error in a spawned task.
#[derive(Clone, Debug, Default)]
pub struct ChaosSlot(pub(crate) Option<Chaos>);

impl Policy for ChaosSlot {
    type Service<S, P> = ChaosService<S, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        ChaosService { inner, chaos: self.0.clone(), protocol }
    }
}

impl Watched for ChaosSlot {
    fn members(&self, visit: &mut Visit<'_>) {
        self.0.members(visit);
    }
}

/// A service behind a [`Chaos`]. It is always ready.
#[derive(Clone, Debug)]
pub struct ChaosService<S, P> {
    inner: S,
    chaos: Option<Chaos>,
    protocol: P,
}

explain_bounds!(ChaosService<S, P>);

impl<S, P, Req> Service<Req> for ChaosService<S, P>
where
    S: Service<Req> + CloneService,
    P: Protocol<Req, S::Response, S::Error>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ChaosFuture<S, Req, P::Call>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (delay, fault) = self.chaos.as_ref().map(Chaos::draw).unwrap_or_default();
        let fault = fault.map(|fault| Box::new((fault, self.protocol.begin(&request))));
        let dispatch = match (delay, fault.as_deref()) {
            (_, Some((Fault::Error | Fault::Status(_), _))) => None,
            (Some(_), _) => Some(Dispatch::later(self.inner.clone(), request)),
            (None, _) => Some(Dispatch::now(&mut self.inner, request)),
        };
        let delay = delay.map(|delay| Box::pin(sleep_until(after(Instant::now(), delay))));
        ChaosFuture { dispatch, delay, fault }
    }
}

/// The response future of a [`Chaos`].
#[pin_project(!Unpin)]
pub struct ChaosFuture<S: Service<Req>, Req, C> {
    /// Absent if the call fails without reaching the service.
    #[pin]
    dispatch: Option<Dispatch<S, Req>>,
    delay: Option<Pin<Box<Sleep>>>,
    fault: Option<Box<(Fault, C)>>,
}

opaque_debug!(ChaosFuture<S, Req, C> where S: Service<Req>);

impl<S: Service<Req>, Req, C: Call<S::Response, S::Error>> Future for ChaosFuture<S, Req, C> {
    type Output = Result<S::Response, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(delay) = this.delay {
            ready!(delay.as_mut().poll(cx));
        }
        let Some(dispatch) = this.dispatch.as_pin_mut() else {
            let (fault, call) = *take(this.fault);
            let response =
                if let Fault::Status(status) = fault { call.imitate(status) } else { None };
            return Poll::Ready(response.map_or_else(|| call.reject(injected()), Ok));
        };
        let mut result = ready!(dispatch.poll(cx));
        if let Some((_, call)) = this.fault.as_deref() {
            // Only responses that have a status have a body.
            match call.imitate(200) {
                Some(_) => call.watch(&mut result, BrokenBody),
                None => result = call.reject(injected()),
            }
        }
        Poll::Ready(result)
    }
}

struct BrokenBody;

impl Permit for BrokenBody {
    fn before_read(&mut self) -> Result<(), Rejection> {
        Err(injected())
    }
}

fn injected() -> Rejection {
    Rejection::Unreachable(SharedFailure::from_error(&"a fault that chaos injected"))
}
