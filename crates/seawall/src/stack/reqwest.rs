//! `.reqwest()`, which fits a stack to a client that calls many hosts.

use std::{convert::Infallible, sync::LazyLock};

use seawall_core::policy::Policy;
use tower::Service;
use tower_layer::Layer;

use super::{HttpStack, Stack};
use crate::{
    http::{
        Http, HttpExt, HttpLayer, Lift, Parts, ReqwestLayer,
        key::HttpKeyExt,
        reqwest::{StackRequest, StackResponse, Transport},
    },
    key::PerRequest,
};

/// Adds [`reqwest`](Self::reqwest) to a stack, with or without routes, and to its `.http()`.
pub trait ReqwestExt {
    /// This stack, for reqwest. It shares its state with `self`.
    ///
    /// Each host has its own budget for retries, its own circuit in a breaker with no key, and its own
    /// limit in a bulkhead with no key and no numbers.
    fn reqwest(&self) -> ReqwestLayer;
}

/// A stack that can keep one host's trouble from the others.
pub trait PerHost: Policy {
    /// The same stack, where the policies that judge a service's health judge each host's.
    fn per_host(&self) -> Self;
}

impl<C: Policy, F: Policy, R: Policy> PerHost for Stack<Parts, C, F, R> {
    fn per_host(&self) -> Self {
        static HOST: LazyLock<PerRequest<Parts>> =
            LazyLock::new(|| PerRequest::default().by_host());
        let mut stack = self.clone();
        let guards = &mut stack.guards;
        guards.breaker = guards.breaker.map_fixed(|breaker| breaker.or_keyed(&HOST));
        guards.bulkhead = guards.bulkhead.map_fixed(|bulkhead| bulkhead.or_keyed(&HOST));
        stack
    }
}

impl<L: PerHost> ReqwestExt for HttpLayer<L>
where
    L::Service<Lift<Transport>, Http>: Service<StackRequest, Response = StackResponse, Error = Infallible, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static,
{
    fn reqwest(&self) -> ReqwestLayer {
        ReqwestLayer::new(self.map(L::per_host).layer(Transport))
    }
}

impl<C: Policy, F: Policy, R: Policy> ReqwestExt for Stack<Parts, C, F, R>
where
    HttpLayer<Self>: ReqwestExt,
{
    fn reqwest(&self) -> ReqwestLayer {
        self.http().reqwest()
    }
}

impl ReqwestExt for HttpStack {
    fn reqwest(&self) -> ReqwestLayer {
        self.http().reqwest()
    }
}
