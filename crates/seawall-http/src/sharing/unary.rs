//! Unary gRPC calls, whose key is in the request's body and whose status is after the response's.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderName, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::BodyExt;
use seawall_core::{
    key::{Digester, Reach},
    share::Kind,
    timeout::Deadline,
};
use tokio::time::timeout;
use tower::BoxError;

use super::{
    audience::digest_fields,
    relay::{self, Limits, Read},
    resource::Resource,
    verdict::Verdict,
};
use crate::{
    Body, RequestBody,
    body::{Polled, Room},
    call::Ending,
    grpc::{self, code},
};

/// These say how to read the request's message, and how the reply's may be written.
static FRAMING: [HeaderName; 3] = [
    CONTENT_TYPE,
    HeaderName::from_static("grpc-encoding"),
    HeaderName::from_static("grpc-accept-encoding"),
];

/// Gives the request back whole, with a key if its body is one message that came within the limits.
pub(super) async fn read_key<B: RequestBody>(
    request: Request<B>,
    max_size: usize,
    max_wait: Duration,
) -> (Request<B>, Option<Resource>) {
    let (method, framing) =
        (Resource::of_request(&request, Reach::Fleet), digest_fields(request.headers(), &FRAMING));
    let (head, body) = request.into_parts();
    let mut body = ReadAhead { frames: VecDeque::new(), error: None, rest: Some(body) };
    let message = timeout(max_wait, body.read_all(max_size)).await.ok().flatten();
    let key = message.filter(|message| is_one_message(message)).map(|message| {
        Resource(Digester::new("call").field(method.0.0).field(framing.0).field(message).digest())
    });
    (Request::from_parts(head, B::rebuild(body)), key)
}

/// Reads a reply to its end, so that a failure in its trailers is known while a stale value can
/// still answer for it. The caller's own body is left as it was.
pub(super) async fn read_reply<R>(response: &mut Response<Body<R>>, limits: Limits) -> Option<Read>
where
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    if !is_reply(response) {
        return None;
    }
    let read = match relay::read(response.body_mut(), limits) {
        Ok(read) => read,
        Err(reading) => reading.await,
    };
    match &read {
        Read::Whole(body) => drop(response.extensions_mut().insert(Ending(body.trailers.clone()))),
        Read::Broken(_) => drop(response.extensions_mut().insert(Ending(None))),
        Read::PastLimits | Read::Abandoned => {}
    }
    Some(read)
}

/// Whether the reply was cut short by the deadline of the caller that asked.
pub(super) fn ran_out_of_time(reply: &Read, failed: bool) -> bool {
    matches!(reply, Read::Abandoned)
        || (failed && Deadline::current().is_some_and(|deadline| deadline.remaining().is_zero()))
}

/// Narrows what a reply's head allows by what its status says.
pub(super) fn narrow<B>(
    verdict: Verdict,
    response: &Response<B>,
    reply: Option<&Read>,
    failed: bool,
) -> Verdict {
    let mut permission = match verdict {
        Verdict::Share(permission) if !failed => permission,
        other => return other,
    };
    let body = match reply {
        Some(Read::Whole(body)) => body,
        Some(Read::PastLimits) => return Verdict::Never,
        _ => return Verdict::NotThisOne,
    };
    match body
        .trailers
        .as_deref()
        .and_then(grpc::status)
        .or_else(|| grpc::status(response.headers()))
    {
        Some(code::OK) if is_one_message(&body.data) => {}
        Some(code::OK) => return Verdict::Never,
        Some(code::NOT_FOUND) => permission.terms.kind = Kind::NotFound,
        _ => return Verdict::NotThisOne,
    }
    Verdict::Share(permission)
}

fn is_reply<B>(response: &Response<B>) -> bool {
    response.status() == StatusCode::OK && grpc::is_content(response.headers())
}

/// A message is a flag, a length in four bytes, and that many bytes.
fn is_one_message(body: &[u8]) -> bool {
    body.split_first_chunk::<5>().is_some_and(|([_flag, length @ ..], message)| {
        u64::from(u32::from_be_bytes(*length)) == message.len() as u64
    })
}

/// A request body that gives what was read of it, and then the rest.
struct ReadAhead<B: RequestBody> {
    frames: VecDeque<Frame<Bytes>>,
    error: Option<Box<B::Error>>,
    rest: Option<B>,
}

impl<B: RequestBody> ReadAhead<B> {
    /// `None` if the body is too long, breaks, or has trailers. Dropping this loses nothing.
    async fn read_all(&mut self, max_size: usize) -> Option<Vec<u8>> {
        let mut room = Room::new(max_size);
        while let Some(frame) = self.rest.as_mut()?.frame().await {
            match frame {
                Ok(frame) => {
                    let left = room.after(&frame).filter(|_| frame.is_data());
                    self.frames.push_back(frame);
                    room = left?;
                }
                Err(error) => (self.error, self.rest) = (Some(Box::new(error)), None),
            }
        }
        self.rest = None;
        let chunks = self.frames.iter().filter_map(Frame::data_ref).map(|chunk| &chunk[..]);
        Some(chunks.collect::<Vec<_>>().concat())
    }
}

impl<B: RequestBody> http_body::Body for ReadAhead<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B::Error> {
        let this = self.get_mut();
        match (this.frames.pop_front(), &mut this.rest) {
            (Some(frame), _) => Poll::Ready(Some(Ok(frame))),
            (None, Some(rest)) => Pin::new(rest).poll_frame(cx),
            (None, None) => Poll::Ready(this.error.take().map(|error| Err(*error))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.frames.is_empty()
            && self.error.is_none()
            && self.rest.as_ref().is_none_or(B::is_end_stream)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::{grpc_reply, testing::seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_message_cut_short_or_followed_by_more_is_not_one_message(
            message in vec(any::<u8>(), 0..40),
            more in vec(any::<u8>(), 1..10),
        ) {
            let framed = grpc_reply(message).into_body().data;
            prop_assert!(is_one_message(&framed));
            prop_assert!((0..framed.len()).all(|length| !is_one_message(&framed[..length])));
            prop_assert!(!is_one_message(&[&framed[..], &more].concat()));
        }
    }
}
