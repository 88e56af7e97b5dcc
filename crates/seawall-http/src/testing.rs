use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Headers with one line.
pub(crate) fn field(name: http::HeaderName, value: impl AsRef<[u8]>) -> http::HeaderMap {
    http::HeaderMap::from_iter([(name, http::HeaderValue::from_bytes(value.as_ref()).unwrap())])
}
