use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Instant, Sleep};
use tower::Service;

use super::{
    Deadline, Role, Timeout, TimeoutFuture,
    deadline::SetBy,
    limits::{Limits, UploadLimits},
};
use crate::{
    alarm::poll_alarm,
    key::{Facts, ReadRequest},
    protocol::{Call, Protocol},
    time::{FOREVER, after, arrival, fix_arrival},
};

const DEFAULT_UPLOAD_IDLE: Duration = Duration::from_secs(30);

/// A service behind a [`Timeout`].
///
/// It forwards readiness. If that takes too long, it reports ready and refuses the call.
#[derive(Debug)]
pub struct TimeoutService<S, K, P> {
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

impl<S, K, P> TimeoutService<S, K, P> {
    pub(super) fn new(inner: S, layer: Timeout<K>, protocol: P) -> Self {
        Self { inner, layer, protocol, unready: None }
    }

    fn readiness_deadline(&self, since: Instant) -> Option<Deadline> {
        let settings = &self.layer.timer.settings;
        let own =
            |limit: Option<Duration>| Some(Deadline::new(after(since, limit?), SetBy::Service));
        let own = Deadline::earlier(own(settings.response.get()), own(settings.overall.get()));
        Deadline::earlier(own, self.layer.timer.enclosing_deadline())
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

impl<S: Clone, K: Clone, P: Clone> Clone for TimeoutService<S, K, P> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.layer.clone(), self.protocol.clone())
    }
}

impl<S, K, P, Req> Service<Req> for TimeoutService<S, K, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error>,
    K: ReadRequest<Req, P>,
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

    #[inline(always)]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (timer, settings) = (&self.layer.timer, &self.layer.timer.settings);
        let mut facts = Facts::USUAL;
        if !self.layer.reader.is_blank() {
            (request, facts) = self.layer.reader.read(request);
        }
        let call = self.protocol.begin(&request);
        let mut start = None;
        if let Some(unready) = self.unready.take() {
            if let Some(deadline) = unready.missed {
                return TimeoutFuture::out_of_time(timer.local().clone(), call, deadline);
            }
            start = Some(unready.since);
        }

        let mut start = || *start.get_or_insert_with(arrival);
        let mut limits = Limits { fixed: timer.enclosing_deadline(), moving: None };
        if let Some(callers) = timer.callers_deadline(call.caller_deadline()) {
            limits.tighten(callers);
        }
        if let Some(overall) = settings.overall.get() {
            limits.tighten(Deadline::new(after(start(), overall), SetBy::Service));
        }
        let response = facts.timeout.or(settings.response.get());
        let idle = settings.upload_idle.get().or(response.map(|_| DEFAULT_UPLOAD_IDLE));
        let minds_upload = idle.is_some()
            || settings.limits_body()
            || limits.fixed.is_some_and(Deadline::is_the_services);
        let watch = minds_upload && timer.role != Role::Entry;
        if let Some(upload) = watch.then(|| self.protocol.watch_upload(&mut request)).flatten() {
            let (response, idle) = (response.unwrap_or(FOREVER), idle.unwrap_or(FOREVER));
            limits.moving = Some(Arc::new(UploadLimits { upload, start: start(), response, idle }));
        } else if let Some(response) = response {
            limits.tighten(Deadline::new(after(start(), response), SetBy::Service));
        }
        let _arrival = match timer.role {
            Role::Entry => Some(fix_arrival(Some(start()))),
            // The user's service may take any time to reach layers of its own.
            Role::Attempt => Some(fix_arrival(None)),
            Role::Alone => None,
        };
        let has_work = limits.fixed.is_some() || limits.moving.is_some() || settings.limits_body();
        let timer = has_work.then(|| timer.local().clone());
        let future = limits.scope(|| self.inner.call(request));
        TimeoutFuture::running(timer, call, limits, future)
    }
}
