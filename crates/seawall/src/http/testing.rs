use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Headers with one line.
pub(crate) fn field(name: http::HeaderName, value: impl AsRef<[u8]>) -> http::HeaderMap {
    http::HeaderMap::from_iter([(name, http::HeaderValue::from_bytes(value.as_ref()).unwrap())])
}

/// Headers from text such as `vary: accept | age: 1`.
pub(crate) fn fields(text: &str) -> http::HeaderMap {
    let field = |line: &str| {
        let (name, value) = line.split_once(':').unwrap();
        (name.trim().parse::<http::HeaderName>().unwrap(), value.trim().parse().unwrap())
    };
    text.split_terminator('|').map(field).collect()
}

/// A GET of `/` with these [`fields`].
pub(crate) fn request(headers: &str) -> http::Request<String> {
    let mut request = http::Request::default();
    *request.headers_mut() = fields(headers);
    request
}

/// A response with these [`fields`] and an empty body.
pub(crate) fn response(status: u16, headers: &str) -> http::Response<crate::http::Body<String>> {
    let mut response = http::Response::default();
    *response.status_mut() = status.try_into().unwrap();
    *response.headers_mut() = fields(headers);
    response
}
