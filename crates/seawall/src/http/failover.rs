//! When a balancer may send an HTTP or gRPC call to another endpoint.

use bytes::Bytes;
use http::{Request, Response};
use tower::BoxError;

use super::{
    Body, Http, HttpCall,
    delivery::{Unserved, give_up},
    protocol::StackClassifier,
    pushback::{OneReplicasPause, asks_for_pause},
    request::Resender,
};
use crate::balance::{Failover, NextSending};

impl<B: 'static, R, Err> Failover<Request<B>, Response<Body<R>>, Err> for Http
where
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    type Kept = Resender<B>;

    fn begin_at_endpoint(&self, request: &Request<B>) -> HttpCall {
        let mut call = HttpCall::new(self, request);
        call.statuses =
            request.extensions().get().map(|StackClassifier(settings)| settings.clone());
        call
    }

    fn keep(&self, request: &mut Request<B>) -> Option<Resender<B>> {
        Resender::keep_for_all(request)
    }

    fn resend(
        kept: &mut Resender<B>,
        result: &Result<Response<Body<R>>, Err>,
    ) -> Option<NextSending<Request<B>>> {
        let why = match result {
            Ok(response) => *response.extensions().get()?,
            Err(_) if is_from_tonic::<Err>() && kept.was_never_read() => Unserved::Refused,
            Err(_) => return None,
        };
        Some(NextSending { request: kept.again(why)?, must_move: why == Unserved::Refused })
    }

    fn mark_one_of_several(result: &mut Result<Response<Body<R>>, Err>) {
        if let Ok(response) = result
            && asks_for_pause(response.headers())
        {
            response.extensions_mut().insert(OneReplicasPause);
        }
    }

    fn give_up(result: &mut Result<Response<Body<R>>, Err>) {
        result.iter_mut().for_each(give_up);
    }
}

/// A channel reads a body as soon as it has sent the head. Any other service might act without reading it.
///
/// Only a `'static` type has an id, and that bound would keep a boxed error out of spawned tasks.
#[cfg_attr(not(feature = "tonic"), expect(clippy::extra_unused_type_parameters))]
fn is_from_tonic<Err>() -> bool {
    #[cfg(feature = "tonic")]
    return std::any::type_name::<Err>() == std::any::type_name::<tonic::transport::Error>();
    #[cfg(not(feature = "tonic"))]
    false
}
