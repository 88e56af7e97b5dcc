use std::sync::Arc;

use serde_json::Value;
use tower_layer::Layer;

use super::{Admission, AdmissionMetrics, AdmissionService, Decision};
use crate::{
    ConfigError,
    check::Check,
    policy::Policy,
    protocol::{Plain, ProtocolKind, Subject},
    settings::Configurable,
    watch::{Command, CommandFuture, Watched},
};

/// The layer that asks an [`Admission`] about each call, and counts its decisions. Clones share it.
#[derive(Debug)]
pub struct AdmissionLayer<A>(Arc<Metered<A>>);

#[derive(Debug)]
struct Metered<A> {
    policy: A,
    name: Arc<str>,
    metrics: Arc<AdmissionMetrics>,
}

impl<A> AdmissionLayer<A> {
    /// `name` is the layer's in metrics, and must be printable ASCII.
    pub fn new(name: &str, policy: A) -> Result<Self, ConfigError> {
        Self::with_causes(name, policy, &["denied", "overloaded", "rate_limited"])
    }

    /// The same, for a policy whose rejections have these [causes](crate::Rejection::as_str). Their
    /// series exist from the start.
    pub fn with_causes(
        name: &str,
        policy: A,
        causes: &'static [&'static str],
    ) -> Result<Self, ConfigError> {
        Check::layer(name)?;
        let name = name.into();
        Ok(Self(Arc::new(Metered { policy, metrics: AdmissionMetrics::new(&name, causes), name })))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether both count as one policy: one is a clone of the other, or came from [`with_policy`](Self::with_policy).
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.metrics, &other.0.metrics)
    }

    /// The policy inside.
    #[inline]
    pub fn policy(&self) -> &A {
        &self.0.policy
    }

    /// Its counts, for decisions that are made other than by [`Admission::admit`].
    pub fn metrics(&self) -> &Arc<AdmissionMetrics> {
        &self.0.metrics
    }

    /// A layer with the same name and counts, round another policy.
    pub fn with_policy<B>(&self, policy: B) -> AdmissionLayer<B> {
        let Metered { name, metrics, .. } = &*self.0;
        AdmissionLayer(Arc::new(Metered { policy, name: name.clone(), metrics: metrics.clone() }))
    }
}

impl<A> Clone for AdmissionLayer<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req, A: Admission<Req>> Admission<Req> for AdmissionLayer<A> {
    type Permit = A::Permit;

    #[inline]
    fn admit(&self, request: &Req) -> Decision<A::Permit> {
        self.0.metrics.count(self.0.policy.admit(request))
    }

    #[inline]
    fn admit_subject(
        &self,
        request: &Req,
        subject: impl FnOnce() -> Option<Subject>,
    ) -> Decision<A::Permit> {
        self.0.metrics.count(self.0.policy.admit_subject(request, subject))
    }

    fn add_route(&self, route: &str) {
        self.0.metrics.rejected.add_route(route);
    }
}

impl<A> Policy for AdmissionLayer<A> {
    type Service<S, P> = AdmissionService<S, Self, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        AdmissionService::new(inner, self.clone(), protocol)
    }
}

impl<S, A> Layer<S> for AdmissionLayer<A> {
    type Service = AdmissionService<S, Self, Plain>;

    fn layer(&self, inner: S) -> Self::Service {
        self.apply(inner, Plain::default())
    }
}

impl<A: Configurable> Configurable for AdmissionLayer<A> {
    type Settings = A::Settings;

    fn settings(&self) -> A::Settings {
        self.policy().settings()
    }

    fn can_update(&self, new: &A::Settings) -> bool {
        self.policy().can_update(new)
    }

    fn update(&self, new: A::Settings) {
        self.policy().update(new);
    }
}

impl<A: Watched> Watched for AdmissionLayer<A> {
    fn snapshot(&self) -> Option<Value> {
        self.policy().snapshot()
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        self.policy().command(command)
    }
}
