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
use seawall_core::Deadline;
use tokio::time::timeout;
use tower::BoxError;

use super::{
    HttpRules, NotShared,
    relay::{self, BodyRead, RelayLimits},
    resource::{Keys, Resource},
    variance::digest_fields,
    verdict::Verdict,
};
use crate::{
    http::{
        Body, RequestBody,
        body::{Polled, Room},
        call::GrpcEnding,
        grpc::{self, code},
    },
    policy::share::Kind,
};

/// How long a request may take before it is taken for a stream.
const REQUEST_WAIT: Duration = Duration::from_secs(1);

/// These say how to read the request's message, and how the reply's may be written.
static FRAMING: [HeaderName; 3] = [
    CONTENT_TYPE,
    HeaderName::from_static("grpc-encoding"),
    HeaderName::from_static("grpc-accept-encoding"),
];

/// Gives the request back whole, with a key if its body is one message that came within the limits.
pub(super) async fn read_key<B: RequestBody>(
    request: Request<B>,
    rules: &HttpRules,
) -> (Request<B>, Option<Resource>) {
    let method = Keys::new(rules.keys.reach).of_request(&request);
    let framing = digest_fields(request.headers(), &FRAMING, &rules.roles);
    let (max_size, max_wait) = (rules.max_body_size, rules.max_body_wait.unwrap_or(REQUEST_WAIT));
    let (head, body) = request.into_parts();
    let mut body = ReadAhead { frames: VecDeque::new(), error: None, rest: Some(body) };
    let message = timeout(max_wait, body.read_all(max_size)).await.ok().flatten();
    let key = message.filter(|message| is_one_message(message)).map(|message| {
        let fields = [&method.0.0[..], &framing.0, &message];
        Resource(rules.keys.reach.digest("call", |field| fields.into_iter().for_each(field)))
    });
    (Request::from_parts(head, B::rebuild(body)), key)
}

/// Reads a reply to its end, so that a failure in its trailers is known while a stale value can
/// still answer for it. The caller's own body is left as it was.
pub(super) async fn read_reply<R>(
    response: &mut Response<Body<R>>,
    limits: RelayLimits,
) -> Option<BodyRead>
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
        BodyRead::Whole(body) => {
            drop(response.extensions_mut().insert(GrpcEnding(body.trailers.clone())))
        }
        BodyRead::Broken(_) => drop(response.extensions_mut().insert(GrpcEnding(None))),
        BodyRead::PastLimits(_) | BodyRead::Abandoned => {}
    }
    Some(read)
}

/// Whether the reply was cut short by the deadline of the caller that asked.
pub(super) fn ran_out_of_time(reply: &BodyRead, failed: bool) -> bool {
    matches!(reply, BodyRead::Abandoned)
        || (failed && Deadline::current().is_some_and(|deadline| deadline.remaining().is_zero()))
}

/// Narrows what a reply's head allows by what its status says.
pub(super) fn narrow<B>(
    verdict: Verdict,
    response: &Response<B>,
    reply: Option<&BodyRead>,
    failed: bool,
) -> Verdict {
    let mut permission = match verdict {
        Ok(permission) if !failed => permission,
        other => return other,
    };
    let body = match reply {
        Some(BodyRead::Whole(body)) => body,
        Some(BodyRead::PastLimits(why)) => return Err(*why),
        _ => return Err(NotShared::Status),
    };
    match body
        .trailers
        .as_deref()
        .and_then(grpc::status)
        .or_else(|| grpc::status(response.headers()))
    {
        Some(code::OK) if is_one_message(&body.data) => {}
        Some(code::OK) => return Err(NotShared::Stream),
        Some(code::NOT_FOUND) => permission.meta.kind = Kind::NotFound,
        _ => return Err(NotShared::Status),
    }
    Ok(permission)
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
    use http_body::Body as _;
    use http_body_util::Full;
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::http::{
        Buffered,
        cache::audience::Class,
        grpc::grpc_reply,
        testing::{fields, response, seeded},
    };

    const MESSAGE: &str = "\0\0\0\0\x01a";

    #[tokio::test]
    async fn a_key_is_of_the_whole_message_which_the_service_still_gets() {
        let read = async |message: &'static str, max_size| {
            let request = Request::new(Full::from(message).boxed());
            let rules = HttpRules { max_body_size: max_size, ..HttpRules::default() };
            let (request, key) = read_key(request, &rules).await;
            let mut body = request.into_body();
            assert!(!body.is_end_stream());
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), message);
            assert!(body.is_end_stream());
            key
        };
        let key = read(MESSAGE, 6).await.unwrap();
        assert_eq!(read(MESSAGE, 99).await, Some(key));
        assert_ne!(read("\0\0\0\0\x01b", 6).await.unwrap(), key);
        assert_eq!(read(MESSAGE, 5).await, None);
    }

    #[tokio::test]
    async fn only_one_message_with_ok_or_a_not_found_is_shared_and_a_stream_never_is() {
        const GRPC: &str = "content-type: application/grpc";
        for (status, headers, data, code, failed, expected) in [
            (200, GRPC, MESSAGE, 0, false, "shared"),
            (200, GRPC, "", 5, false, "not found"),
            (200, GRPC, "", 14, true, "shared"),
            (200, GRPC, "", 7, false, "status"),
            (200, GRPC, &MESSAGE.repeat(2), 0, false, "stream"),
            (200, GRPC, &MESSAGE.repeat(9), 0, false, "too_large"),
            (200, "content-type: text/html", MESSAGE, 0, false, "status"),
            (203, GRPC, MESSAGE, 0, false, "status"),
        ] {
            let body = Buffered::new(
                data.to_owned().into(),
                Some(fields(&format!("grpc-status: {code}"))),
            );
            let mut response = response(status, headers).map(|_| Body::new(body));
            let limits = relay::tests::limits(20, None);
            let reply = read_reply(&mut response, limits).await;
            let class = Class { is_personal: false, is_conditional: false };
            let verdict = HttpRules::default().verdict(&response, class, Duration::ZERO);
            let found = match narrow(verdict, &response, reply.as_ref(), failed) {
                Ok(shared) if shared.meta.kind == Kind::NotFound => "not found",
                Ok(_) => "shared",
                Err(why) => why.as_str(),
            };
            assert_eq!(found, expected, "{status}, {headers}, {data:?}, code {code}");
        }
    }

    #[test]
    fn a_failure_with_no_deadline_is_not_put_down_to_its_caller() {
        assert!(ran_out_of_time(&BodyRead::Abandoned, false));
        assert!(!ran_out_of_time(&BodyRead::Whole(Buffered::default()), true));
    }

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
