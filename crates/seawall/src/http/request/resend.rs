//! Sending a call again that its server never served, as gRPC's transparent retry does (gRFC A6).

use std::{any::Any, future::poll_fn, sync::Arc};

use bytes::Bytes;
use http::Request;
use http_body_util::{Empty, Full};
use seawall_core::{BoxFuture, opaque_debug};

use super::{ReplayRequest, RequestBody, if_body_is, if_streaming_body};
use crate::http::delivery::Unserved;

/// Every call is kept, so less of it is than for a retry.
const MAX_KEPT: usize = 256 << 10;
/// Enough to get past most of a fleet that is down, or a server that retires connections very often.
/// Other causes count as several.
const MAX_RESENDS: u32 = 16;

/// What is kept of a call until its response's head has come.
pub struct Resender<B> {
    replay: Arc<dyn Replay<B>>,
    spent: u32,
}

opaque_debug!(Resender<B>);

/// In the extensions of a request that is kept, so that what is further in need not keep it too.
#[derive(Clone, Copy)]
struct Kept;

trait Replay<B>: Send + Sync {
    fn request(self: Arc<Self>) -> BoxFuture<Option<Request<B>>>;

    fn was_never_read(&self) -> bool;
}

impl<B: RequestBody> Replay<B> for ReplayRequest<B> {
    fn request(self: Arc<Self>) -> BoxFuture<Option<Request<B>>> {
        Box::pin(poll_fn(move |cx| self.poll_request(cx)))
    }

    fn was_never_read(&self) -> bool {
        self.was_never_read()
    }
}

impl<B: 'static> Resender<B> {
    /// `None` if the body is of a type that cannot be rebuilt.
    pub(crate) fn keep(request: &mut Request<B>) -> Option<Self> {
        if_streaming_body!(request, Self::keep_as);
        if_body_is!(request, Self::keep_as: Full<Bytes>, Empty<Bytes>, String);
        None
    }

    /// As [`keep`](Self::keep), and tells an [`Upstream`](crate::balance) further in to leave it to this.
    pub(crate) fn keep_for_all(request: &mut Request<B>) -> Option<Self> {
        request.extensions_mut().insert(Kept);
        Self::keep(request)
    }

    #[cfg(feature = "client")]
    pub(crate) fn keep_unless_kept(request: &mut Request<B>) -> Option<Self> {
        request.extensions_mut().remove::<Kept>().map_or_else(|| Self::keep(request), |Kept| None)
    }

    /// `Known` is `B`, by a name that the compiler can check its traits under.
    fn keep_as<Known: RequestBody + Default>(request: &mut Request<Known>) -> Option<Self> {
        let replay;
        (*request, replay) = ReplayRequest::keep(std::mem::take(request), MAX_KEPT);
        let mut kept = Some(Resender::<Known> { replay: Arc::new(replay), spent: 0 });
        (&mut kept as &mut dyn Any).downcast_mut::<Option<Self>>()?.take()
    }
}

impl<B> Resender<B> {
    /// `None` once it has been sent often enough. The future gives `None` if the body is lost.
    pub(crate) fn again(&mut self, why: Unserved) -> Option<BoxFuture<Option<Request<B>>>> {
        self.spent += match why {
            Unserved::Refused | Unserved::Unprocessed => 1,
            Unserved::StreamRefused => MAX_RESENDS / 4,
            // It may be the call itself that makes servers hang up, so this is allowed once.
            Unserved::Dropped => MAX_RESENDS / 2 + 1,
        };
        (self.spent <= MAX_RESENDS).then(|| self.replay.clone().request())
    }

    pub(crate) fn was_never_read(&self) -> bool {
        self.replay.was_never_read()
    }
}
