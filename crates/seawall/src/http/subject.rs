//! Who calls what, for the policies that treat callers or routes apart without being given a key.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    num::NonZeroU32,
};

use foldhash::quality::FixedState;
use http::{
    Extensions, HeaderName,
    header::{AUTHORIZATION, HOST},
    request::Parts,
};
use seawall_core::{
    CallContext,
    protocol::{Cardinality, Subject},
};

use super::{address::caller, cardinality::GrpcMethod, grpc, key::is_incoming};

/// A segment that has a digit and is at least this long is an id, and not a name such as `v2`.
const SHORTEST_ID: usize = 6;
/// The first segment of a health check's path.
const HEALTH_CHECKS: [&str; 7] =
    ["health", "healthz", "live", "livez", "ready", "readyz", "grpc.health.v1.Health"];
static CREDENTIALS: [HeaderName; 3] =
    [AUTHORIZATION, HeaderName::from_static("x-api-key"), HeaderName::from_static("api-key")];

pub(super) fn of(head: &Parts) -> Subject {
    let path = head.uri.path();
    let is_grpc = grpc::is_call_to(&head.method, &head.headers);
    let host = head
        .uri
        .authority()
        .map(|named| named.as_str().as_bytes())
        .or_else(|| Some(head.headers.get(HOST)?.as_bytes()));
    let (host, mut hasher) = (hash(host), FixedState::default().build_hasher());
    (&head.method, host).hash(&mut hasher);
    // A router's own pattern would not do, for a proxy has one for all paths.
    path.split('/')
        .filter(|segment| is_grpc || !is_id(segment))
        .for_each(|name| name.hash(&mut hasher));
    let caller = own_caller(&head.extensions).or_else(|| CallContext::inherited().caller);
    Subject {
        caller: caller.map_or(0, NonZeroU32::get),
        credential: hash(CREDENTIALS.iter().find_map(|name| head.headers.get(name))),
        host,
        target: hasher.finish() as u32,
        resource: hash((path, head.uri.query())),
        may_be_quiet: is_grpc
            && GrpcMethod::of(path).cardinality() != Cardinality::Unary
            && grpc::timeout(&head.headers).is_none(),
        is_incoming: is_incoming(&head.extensions),
        is_health_check: path.split('/').nth(1).is_some_and(|first| HEALTH_CHECKS.contains(&first)),
    }
}

/// `None` for a request that a client is making.
#[inline]
pub(super) fn own_caller(extensions: &Extensions) -> Option<NonZeroU32> {
    NonZeroU32::new(hash(caller(extensions)?))
}

/// Half of a hash is enough, and every permit that holds a subject is moved several times.
#[inline]
fn hash(value: impl Hash) -> u32 {
    FixedState::default().hash_one(value) as u32
}

pub(super) fn is_id(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    digits > 0 && (digits == segment.len() || segment.len() >= SHORTEST_ID)
}
