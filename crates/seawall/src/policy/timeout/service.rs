use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    CallContext,
    context::{Hints, Inherited, SetBy},
    dispatch::take,
    explain_bounds,
    protocol::{Call, Inspect, Protocol},
};
use tokio::time::{Instant, Sleep};
use tower::Service;

use super::{
    Deadline, Role, Timeout, TimeoutFuture,
    limits::{TimeLimits, UploadLimits},
};
use crate::{
    key::{Extract, Extractor},
    util::{
        alarm::poll_alarm,
        time::{FOREVER, after},
    },
};

const DEFAULT_UPLOAD_IDLE: Duration = Duration::from_secs(30);

/// A service behind a [`Timeout`].
///
/// It forwards readiness. If that takes too long, it reports ready and refuses the call.
#[derive(Debug)]
pub struct TimeoutService<S, K: Extractor, P> {
    inner: S,
    layer: Timeout<K>,
    protocol: P,
    unready: Option<Box<Unready>>,
}

/// The wait for the inner service's readiness, which counts against the call that follows.
#[derive(Debug)]
struct Unready {
    since: Instant,
    alarm: Pin<Box<Option<Sleep>>>,
    missed: Option<Deadline>,
}

impl<S, K: Extractor, P> TimeoutService<S, K, P> {
    pub(super) fn new(inner: S, layer: Timeout<K>, protocol: P) -> Self {
        Self { inner, layer, protocol, unready: None }
    }

    fn readiness_deadline(&self, since: Instant) -> Option<Deadline> {
        let times = self.layer.timer.times(self.layer.role);
        let own =
            |limit: Option<Duration>| Some(Deadline::new(after(since, limit?), SetBy::Service));
        let own = Deadline::earlier(own(times.response()), own(times.overall()));
        Deadline::earlier(own, times.enclosing_deadline())
    }

    #[cold]
    fn poll_out_of_time(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let since = self.unready.as_ref().map_or_else(Instant::now, |unready| unready.since);
        let deadline = self.readiness_deadline(since);
        let unready = self.unready.get_or_insert_with(|| {
            Box::new(Unready { since, alarm: Box::pin(None), missed: None })
        });
        let Some(deadline) = deadline else { return Poll::Pending };
        poll_alarm(unready.alarm.as_mut(), deadline.instant(), cx)
            .map(|()| unready.missed = Some(deadline))
    }

    #[cold]
    fn became_ready(&mut self) {
        // A wait whose whole time has gone by unobserved was an earlier caller's.
        let stale = |unready: &Unready| {
            self.readiness_deadline(unready.since).is_some_and(|at| at.remaining().is_zero())
        };
        if self.unready.as_deref().is_some_and(stale) {
            self.unready = None;
        } else if let Some(unready) = &mut self.unready {
            unready.missed = None;
        }
    }
}

impl<S: Clone, K: Extractor, P: Clone> Clone for TimeoutService<S, K, P> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.layer.clone(), self.protocol.clone())
    }
}

explain_bounds!(TimeoutService<S, K: Extractor, P>);

impl<S, K, P, Req> Service<Req> for TimeoutService<S, K, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error> + Inspect<Req>,
    K: Extract<P::Head>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = TimeoutFuture<S::Future, P::Call>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let Poll::Ready(result) = self.inner.poll_ready(cx) else {
            return self.poll_out_of_time(cx).map(Ok);
        };
        if self.unready.is_some() {
            self.became_ready();
        }
        Poll::Ready(result)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let Timeout { timer, role, response_by, hints_to } = &self.layer;
        let (mut request, response) =
            self.protocol.inspect(request, |head| response_by.call(head).flatten());
        let times = timer.times(*role);
        // A deadline that comes from elsewhere is not worth every call's knowing its route.
        let call = match response.or(times.response()).or(times.overall()) {
            Some(_) => self.protocol.begin_on_route(&request),
            None => self.protocol.begin(&request),
        };
        let mut start = None;
        if let Some(unready) = self.unready.take() {
            if unready.missed.is_some() {
                let limits =
                    TimeLimits { fixed: unready.missed, moving: None, hints: Inherited::NONE };
                return TimeoutFuture::new(None, limits, call, Some(timer.clone()), *role);
            }
            start = Some(unready.since);
        }

        let mut start = || *start.get_or_insert_with(Instant::now);
        let callers = role.callers_deadline(call.caller_deadline());
        let hints = match role {
            Role::Call => self.protocol.take_hints(&mut request),
            Role::Alone | Role::Attempt => Hints::default(),
        };
        let mut limits = TimeLimits {
            fixed: Deadline::earlier(times.enclosing_deadline(), callers),
            moving: None,
            hints: hints.into(),
        };
        if let Some(time) = hints.timeout {
            limits.tighten(Deadline::new(after(start(), time), SetBy::Caller));
        }
        if let Some(overall) = times.overall() {
            limits.tighten(Deadline::new(after(start(), overall), SetBy::Service));
        }
        let cardinality = call.cardinality();
        let (response, idle, set_by) = if *role == Role::Call {
            (hints.after_upload, None, SetBy::Caller)
        } else {
            let response = response.or(times.response_for(cardinality));
            (
                response,
                times.upload_idle().or(response.map(|_| DEFAULT_UPLOAD_IDLE)),
                SetBy::Service,
            )
        };
        let is_services = |fixed: Deadline| fixed.set_by() == SetBy::Service;
        let minds_upload = response.or(idle).is_some()
            || (*role != Role::Call
                && (times.limits_body() || limits.fixed.is_some_and(is_services)));
        if minds_upload && let Some(upload) = self.protocol.watch_upload(&mut request) {
            limits.moving = Some(Arc::new(UploadLimits {
                upload,
                start: start(),
                response: response.unwrap_or(FOREVER),
                idle: idle.unwrap_or(FOREVER),
                set_by,
                outer: CallContext::pending_deadline(),
            }));
        } else if let Some(response) = response {
            limits.tighten(Deadline::new(after(start(), response), set_by));
        }
        let has_work = limits.fixed.is_some()
            || limits.moving.is_some()
            || times.limits_body()
            || times.must_learn(cardinality);
        // A closure that owned the request would copy it into each scope.
        let mut request = Some(request);
        let future = limits.scope(|| {
            let mut request = take(&mut request);
            if let Some(recipients) = *hints_to {
                self.protocol.send_hints(&mut request, limits.outgoing(), recipients);
            }
            self.inner.call(request)
        });
        TimeoutFuture::new(Some(future), limits, call, has_work.then(|| timer.clone()), *role)
    }
}
