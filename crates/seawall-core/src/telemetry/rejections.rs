//! The one way by which a layer's rejections are counted, logged and made into results.

use std::sync::Arc;

use super::{ByCause, REJECTED};
use crate::{
    Rejection,
    protocol::{Call, Route},
};

/// One layer's rejections.
#[derive(Debug)]
pub struct Rejections {
    counts: ByCause,
    causes: &'static [&'static str],
}

impl Rejections {
    /// Registers a series for each [cause](Rejection::as_str) that the layer can give. An alert on
    /// `increase()` would miss the first burst of a series that was not there before it.
    pub fn new(layer: &Arc<str>, causes: &'static [&'static str]) -> Self {
        let rejections = Self { counts: ByCause::new(REJECTED, layer), causes };
        rejections.add_route("");
        rejections
    }

    /// Registers the same for a route that the layer serves.
    pub fn add_route(&self, route: &str) {
        self.causes.iter().for_each(|cause| self.counts.with(cause, route, |_| {}));
    }

    /// The layer's name.
    pub fn layer(&self) -> &Arc<str> {
        &self.counts.layer
    }

    /// Counts and logs a rejection whose call is not at hand.
    pub fn count(&self, why: &Rejection) {
        self.count_on(None, why);
    }

    /// Counts and logs a rejection, and gives the result that tells the caller of it.
    pub fn reject<Res, Err>(&self, call: &impl Call<Res, Err>, why: Rejection) -> Result<Res, Err> {
        self.count_on(call.route(), &why);
        call.reject_as(self.layer(), why)
    }

    fn count_on(&self, route: Option<Route<'_>>, why: &Rejection) {
        let (cause, declared) = (why.as_str(), route.and_then(Route::declared));
        self.counts.with(cause, declared.unwrap_or_default(), super::Counter::increment);
        let (layer, route) = (&**self.layer(), route.map(tracing::field::display));
        tracing::debug!(layer, route, cause, "call rejected");
    }
}
