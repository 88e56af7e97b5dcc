//! Separate state for each client, tenant, host or route.
//!
//! The builders of the breaker, the limiter, the bulkhead and the balancer all take a key in the
//! same ways: [`by_key`](KeyedExt::by_key) with a closure, or one of [`HttpKeyExt`]'s methods.
//! Keys add up, so `.by_client_ip().by_route()` keeps state for each client on each route.
//!
//! ```
//! use seawall::{http::Parts, key::ClientAddress, prelude::*};
//!
//! let behind_a_proxy = ClientAddress::new().trusted_proxies(["10.0.0.0/8"]).deny(["192.0.2.0/24"]);
//! let limit = RateLimit::per_second(10).by_client(behind_a_proxy).build()?;
//! let breaker = Breaker::builder().by_route().build()?;
//!
//! // A closure names its argument's type, which for HTTP is `&Parts`, and returns an owned key.
//! let bulkhead = Bulkhead::max_concurrent(8).by_key(|head: &Parts| head.method.clone()).build()?;
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! Requests that lack a header's key share one state. A rate limiter instead keys them by the
//! client's address, so that browsers' preflights, which carry no API key, do not share a bucket.
//!
//! # When there are too many keys
//!
//! A layer keeps a 16-byte [`KeyId`] for each key, never the key. It forgets a key whose state is
//! as good as new: a full bucket, a bulkhead with no calls, a closed circuit unused for ten minutes.
//!
//! At `max_keys` it forgets the keys that matter least. It never forgets an empty bucket, an open
//! circuit or a key with calls in flight. If only those are left, new keys share one state with
//! the requests that have no key.
//!
//! # The client's address
//!
//! axum has the peer's address only if you serve
//! `app.into_make_service_with_connect_info::<SocketAddr>()`. tonic always has it. On any other
//! server, put a `SocketAddr` in each request's extensions. Without one, all clients share a key,
//! a deny list refuses them all, and one warning says so.

pub(crate) mod digest;
mod extractor;
mod function;
mod id;
mod integer;
mod service;
mod table;

pub(crate) use self::{
    digest::{Digest, Digester, Reach},
    extractor::{Access, Extract, Extractor, Keyed, Naming, keyed_builder, missing_part},
    function::RequestFn,
    service::Services,
    table::{Claim, KeyTable},
};
pub use self::{
    extractor::{Global, KeyedExt, PerRequest},
    id::KeyId,
};
pub use crate::http::{
    address::{ClientAddress, ForwardingHeader},
    key::HttpKeyExt,
};
