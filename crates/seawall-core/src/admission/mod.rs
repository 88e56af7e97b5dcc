//! Policies that admit, queue or refuse a call. The limiter, the breaker, the bulkhead and the key
//! filter are all written against [`Admission`], and yours can be.
//!
//! An [`AdmissionLayer`] makes a layer of one, for plain services, HTTP and gRPC, and counts its
//! decisions in the metrics.
//!
//! ```
//! use seawall_core::{
//!     Rejection,
//!     admission::{Admission, AdmissionLayer, Decision},
//! };
//!
//! struct MaxLength(usize);
//!
//! impl Admission<String> for MaxLength {
//!     type Permit = ();
//!
//!     fn admit(&self, request: &String) -> Decision<()> {
//!         if request.len() <= self.0 { Decision::Admit(()) } else { Rejection::Denied.into() }
//!     }
//! }
//!
//! let layer = AdmissionLayer::new("max_length", MaxLength(80))?;
//! # Ok::<(), seawall_core::ConfigError>(())
//! ```

mod chain;
mod future;
mod held;
mod layer;
mod metrics;
mod service;

use std::sync::Arc;

pub use self::{
    chain::{Asking, Chain, ForReads, Verdict},
    future::AdmissionFuture,
    held::{Held, Permits},
    layer::AdmissionLayer,
    metrics::AdmissionMetrics,
    service::{AdmissionService, QueueFuture},
};
pub use crate::protocol::{Permit, Read, Watch};
use crate::{
    BoxFuture, QuotaUsage, Rejection,
    protocol::{Call, Subject},
    telemetry::Rejections,
};

/// Decides which calls go through. `Req` is a plain service's request, or for HTTP its `Parts`.
#[diagnostic::on_unimplemented(
    message = "this layer does not read requests of type `{Req}`",
    note = "its closures must take the service's own request, or for HTTP `&Parts`",
    note = "on axum, tonic or hyper, call `.http()` on the layer"
)]
pub trait Admission<Req> {
    /// What an admitted call holds.
    type Permit: Permit;

    /// Decides on one call. It must not block.
    fn admit(&self, request: &Req) -> Decision<Self::Permit>;

    /// As [`admit`](Self::admit), for a policy that wants to know who calls what, where the protocol can say.
    #[inline]
    fn admit_subject(
        &self,
        request: &Req,
        _subject: impl FnOnce() -> Option<Subject>,
    ) -> Decision<Self::Permit> {
        self.admit(request)
    }

    /// Is told of each of a stack's routes that it serves, before any call on that.
    fn add_route(&self, _route: &str) {}
}

/// No policy at all.
impl<Req> Admission<Req> for () {
    type Permit = ();

    #[inline]
    fn admit(&self, _request: &Req) -> Decision<()> {
        Decision::Skip
    }
}

/// What is to become of a call.
pub enum Decision<P> {
    /// It goes on, with this permit.
    Admit(P),
    /// It waits for this future to decide. If its caller leaves, the future is dropped.
    Wait(BoxFuture<Result<P, Refusal>>),
    /// It is refused.
    Refuse(Refusal),
    /// The policy does not apply to it, so it goes on uncounted.
    Skip,
}

crate::opaque_debug!(Decision<P>);

impl<P> Decision<P> {
    /// Waits if need be. A call that was skipped has no permit.
    pub async fn decided(self) -> Result<Option<P>, Refusal> {
        match self {
            Self::Admit(permit) => Ok(Some(permit)),
            Self::Wait(decision) => decision.await.map(Some),
            Self::Refuse(refusal) => Err(refusal),
            Self::Skip => Ok(None),
        }
    }
}

impl<P, E: Into<Refusal>> From<Result<P, E>> for Decision<P> {
    #[inline]
    fn from(decision: Result<P, E>) -> Self {
        decision.map_or_else(|why| Self::Refuse(why.into()), Self::Admit)
    }
}

impl<P> From<Rejection> for Decision<P> {
    fn from(why: Rejection) -> Self {
        Self::Refuse(why.into())
    }
}

/// A rejection, with what else is to be told of it.
#[derive(Debug)]
pub struct Refusal {
    /// The reason.
    pub why: Rejection,
    usage: Box<[QuotaUsage]>,
    is_first: bool,
    /// The layer's own, once it has been through that.
    by: Option<Arc<Rejections>>,
}

impl Refusal {
    /// Tells the caller the state of its quotas too.
    #[must_use]
    pub fn with_usage(self, usage: Box<[QuotaUsage]>) -> Self {
        Self { usage, ..self }
    }

    /// Has it logged as a warning that names its route, since it is the first of many.
    #[must_use]
    pub fn first_of_many(self) -> Self {
        Self { is_first: true, ..self }
    }

    /// Counts it, logs it, and gives the result that tells the caller. A layer that calls
    /// [`Decision::decided`] itself ends with this.
    pub fn tell<Res, Err>(self, call: &impl Call<Res, Err>) -> Result<Res, Err> {
        if let (true, Some(by), Some(route)) = (self.is_first, &self.by, call.route()) {
            tracing::warn!(layer = &**by.layer(), %route, cause = self.why.as_str(), "now rejecting calls");
        }
        let mut result = match &self.by {
            Some(layer) => layer.reject(call, self.why),
            None => call.reject(self.why),
        };
        for usage in &self.usage {
            call.report_quota(&mut result, usage);
        }
        result
    }
}

impl From<Rejection> for Refusal {
    fn from(why: Rejection) -> Self {
        Self { why, usage: Box::default(), is_first: false, by: None }
    }
}
