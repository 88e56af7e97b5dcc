//! HTTP and gRPC for [seawall](https://docs.rs/seawall), which is the crate to depend on and has
//! the manual. What this crate makes public is for that one, and may change in any release.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod address;
mod body;
mod call;
mod grpc;
mod key;
mod layer;
mod protocol;
mod proxy;
mod pushback;
mod render;
mod request;
mod sharing;
mod signal;
#[cfg(test)]
mod testing;
#[cfg(feature = "client")]
mod upstream;

#[cfg(feature = "client")]
pub use self::upstream::{
    Cleartext, InvalidUrl, Upstream, UpstreamBalancerExt, UpstreamBuilderExt,
};
pub use self::{
    address::{ClientAddress, ForwardingHeader},
    body::{Body, Buffered},
    call::{FallbackUsed, HttpCall},
    grpc::grpc_reply,
    key::HttpKeyExt,
    layer::{HttpBalanced, HttpExt, HttpLayer, Lift, LiftFuture},
    protocol::Http,
    proxy::{Proxy, ProxyFuture, ProxyService},
    request::RequestBody,
    sharing::{
        CacheTags, HttpCache, HttpCacheBuilder, HttpCacheExt, HttpCoalesce, HttpCoalesceBuilder,
        HttpCoalesceHandle, HttpRules, SharingExt,
    },
    signal::Signal,
};
