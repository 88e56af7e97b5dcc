//! The request that every case on HTTP sends.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue};

/// The size of a response's body, where a case does not name another.
pub(super) const PAGE_SIZE: usize = 4096;

/// What Chrome sends when it follows a link.
pub(super) const FIELDS: [(&str, &str); 14] = [
    ("host", "shop.example"),
    ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140""#),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", r#""Windows""#),
    ("upgrade-insecure-requests", "1"),
    (
        "user-agent",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) \
         Chrome/140.0.0.0 Safari/537.36",
    ),
    (
        "accept",
        "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,\
         */*;q=0.8,application/signed-exchange;v=b3;q=0.7",
    ),
    ("sec-fetch-site", "same-origin"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-user", "?1"),
    ("sec-fetch-dest", "document"),
    ("referer", "https://shop.example/items"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en-US;q=0.9,en;q=0.8"),
];

pub(super) fn headers() -> HeaderMap {
    // Static text, so that threads do not fight over a reference count when they clone these.
    static HEADERS: LazyLock<HeaderMap> = LazyLock::new(|| {
        let field =
            |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        FIELDS.into_iter().map(field).collect()
    });
    HEADERS.clone()
}
