//! The little of gRPC's wire format that the layers need.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, header::CONTENT_TYPE};

use percent_encoding::percent_decode;

use crate::http::Buffered;

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
pub(crate) const CONTENT: HeaderValue = HeaderValue::from_static("application/grpc");
pub(crate) static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub(crate) mod code {
    pub(crate) const OK: i32 = 0;
    pub(crate) const CANCELLED: i32 = 1;
    pub(crate) const UNKNOWN: i32 = 2;
    pub(crate) const INVALID_ARGUMENT: i32 = 3;
    pub(crate) const DEADLINE_EXCEEDED: i32 = 4;
    pub(crate) const NOT_FOUND: i32 = 5;
    pub(crate) const PERMISSION_DENIED: i32 = 7;
    pub(crate) const RESOURCE_EXHAUSTED: i32 = 8;
    #[cfg(feature = "client")]
    pub(crate) const UNIMPLEMENTED: i32 = 12;
    pub(crate) const INTERNAL: i32 = 13;
    pub(crate) const UNAVAILABLE: i32 = 14;
    pub(crate) const DATA_LOSS: i32 = 15;
}

#[inline]
pub(crate) fn is_call<B>(request: &Request<B>) -> bool {
    is_call_to(request.method(), request.headers())
}

#[inline]
pub(crate) fn is_call_to(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::POST && is_content(headers)
}

/// gRPC-Web is not included: its status is not where gRPC's is.
pub(crate) fn is_content(headers: &HeaderMap) -> bool {
    let split = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split_at_checked(CONTENT.len()));
    split.is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(CONTENT.as_bytes())
            && matches!(rest.trim_ascii_start().first(), None | Some(b'+' | b';'))
    })
}

/// The status in headers or trailers. One that cannot be read is UNKNOWN.
pub(crate) fn status(headers: &HeaderMap) -> Option<i32> {
    let text = headers.get(STATUS)?.to_str().unwrap_or_default();
    Some(text.trim().parse().unwrap_or(code::UNKNOWN))
}

/// Whether the status is a server's answer to a request that it could not decode. That is INTERNAL,
/// so without this any client could make a server look broken by sending rubbish.
pub(crate) fn blames_request(headers: &HeaderMap) -> bool {
    const MESSAGES: [&str; 11] = [
        // tonic.
        "failed to decode Protobuf message",
        "protocol error: received message",
        "Error decompressing",
        "Unexpected EOF decoding stream",
        "Missing request message",
        "More than one request message",
        // Python, Node and Dart, Go, and Java.
        "Exception deserializing request",
        "Error deserializing request",
        "grpc: error unmarshalling request",
        "grpc: failed to unmarshal the received message",
        "Invalid protobuf byte sequence",
    ];
    let message = percent_decode(headers.get(MESSAGE).map_or(&[][..], HeaderValue::as_bytes));
    MESSAGES.iter().any(|start| message.clone().take(start.len()).eq(start.bytes()))
}

/// The caller's `grpc-timeout`. A malformed one is ignored, as tonic ignores it.
#[inline]
pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    // Every layer asks, and going through the names costs less than hashing this one.
    headers.keys().any(|name| *name == TIMEOUT).then(|| read_timeout(headers)).flatten()
}

fn read_timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(&TIMEOUT)?.as_bytes().trim_ascii().split_last()?;
    if digits.len() > 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let amount = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(match unit {
        b'H' => Duration::from_hours(amount),
        b'M' => Duration::from_mins(amount),
        b'S' => Duration::from_secs(amount),
        b'm' => Duration::from_millis(amount),
        b'u' => Duration::from_micros(amount),
        b'n' => Duration::from_nanos(amount),
        _ => return None,
    })
}

/// Sets `grpc-timeout`, in the finest unit whose eight digits hold the time.
pub(crate) fn set_timeout(headers: &mut HeaderMap, time: Duration) {
    const MOST: u128 = 99_999_999;
    let (amount, unit) =
        [(time.as_micros(), 'u'), (time.as_millis(), 'm'), (time.as_secs().into(), 'S')]
            .into_iter()
            .find(|(amount, _)| *amount <= MOST)
            .unwrap_or((MOST, 'S'));
    if let Ok(value) = HeaderValue::try_from(format!("{amount}{unit}")) {
        headers.insert(&TIMEOUT, value);
    }
}

/// A successful gRPC response with one encoded message, for a fallback to answer with.
///
/// # Panics
///
/// If the message is 4 GiB or more, which gRPC cannot frame.
pub fn grpc_reply(message: impl AsRef<[u8]>) -> Response<Buffered> {
    let trailers = HeaderMap::from_iter([(STATUS, code::OK.into())]);
    let mut response = Response::new(Buffered::new(framed(message.as_ref()), Some(trailers)));
    response.headers_mut().insert(CONTENT_TYPE, CONTENT);
    response
}

pub(crate) fn framed(message: &[u8]) -> Bytes {
    const UNCOMPRESSED: u8 = 0;
    let mut frame = BytesMut::new();
    frame.put_u8(UNCOMPRESSED);
    frame.put_u32(message.len().try_into().expect("a gRPC message is smaller than 4 GiB"));
    frame.put_slice(message);
    frame.freeze()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name.clone(), value.parse().unwrap())])
    }

    #[test]
    fn timeouts_are_read_in_every_unit_and_malformed_ones_ignored() {
        let read = |text| timeout(&with(&TIMEOUT, text));
        assert_eq!(read("99999999H"), Some(Duration::from_hours(99_999_999)));
        assert_eq!(read("2M"), Some(Duration::from_secs(120)));
        assert_eq!(read("2S"), read("2000m"));
        assert_eq!(read("2u"), read("2000n"));
        for malformed in ["", "S", "5", "5s", "+5S", "-5S", "1.5S", "123456789S", "5 S"] {
            assert_eq!(read(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn grpc_is_known_by_its_content_type() {
        let is_grpc = |text| is_content(&with(&CONTENT_TYPE, text));
        assert!(
            ["application/grpc", "Application/GRPC+proto", "application/grpc ; a=b"].map(is_grpc)
                == [true; 3]
        );
        assert!(["application/grpc-web", "application/json", ""].map(is_grpc) == [false; 3]);
    }
}
