//! The user's own policies in a stack.

use std::{
    any::Any,
    sync::{Arc, Weak},
    task::Context,
};

use seawall_core::{
    Ending, Outcome, QuotaUsage, Rejection,
    admission::{Admission, Decision, Permit, Read, Watch},
    context::CostSink,
    opaque_debug,
    protocol::{Backpressure, Upload},
    watch::{Visit, Watched},
};

/// Where in a stack a policy of your own is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Once for each call, after the client limit and before the cache.
    Call,
    /// For each attempt, after the breaker and the origin limit.
    Attempt,
}

/// One policy, of any type.
pub(crate) struct CustomPolicy<T> {
    /// Its name within the stack.
    pub(crate) name: Arc<str>,
    policy: Arc<dyn AnyAdmission<T>>,
}

trait AnyAdmission<T>: Watched + Send + Sync {
    fn admit_boxed(&self, request: &T) -> Decision<Box<dyn Permit>>;

    fn add_route(&self, route: &str);

    #[cfg_attr(not(feature = "config"), expect(dead_code))]
    fn as_any(&self) -> &dyn Any;
}

impl<T, A: Admission<T> + Watched + Send + Sync + 'static> AnyAdmission<T> for A {
    fn admit_boxed(&self, request: &T) -> Decision<Box<dyn Permit>> {
        let boxed = |permit| Box::new(permit) as Box<dyn Permit>;
        match self.admit(request) {
            Decision::Admit(permit) => Decision::Admit(boxed(permit)),
            Decision::Wait(decision) => {
                Decision::Wait(Box::pin(async move { decision.await.map(boxed) }))
            }
            Decision::Refuse(refusal) => Decision::Refuse(refusal),
            Decision::Skip => Decision::Skip,
        }
    }

    fn add_route(&self, route: &str) {
        Admission::add_route(self, route);
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

impl<T> CustomPolicy<T> {
    pub(crate) fn new<A>(name: &str, policy: A) -> Self
    where
        A: Admission<T> + Watched + Send + Sync + 'static,
    {
        Self { name: name.into(), policy: Arc::new(policy) }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.policy, &other.policy)
    }

    #[cfg(feature = "config")]
    pub(crate) fn downcast<A: 'static>(&self) -> Option<&A> {
        self.policy.as_any().downcast_ref()
    }
}

impl<T> Clone for CustomPolicy<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), policy: self.policy.clone() }
    }
}

/// The policies of one [`Stage`]. They are asked in turn until one refuses, and the call then waits
/// for any that have queued it. An empty list is `None`, so that cloning it costs nothing.
pub struct CustomList<T>(Option<Arc<[CustomPolicy<T>]>>);

opaque_debug!(CustomList<T>);

impl<T> CustomList<T> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &CustomPolicy<T>> {
        self.0.iter().flat_map(|list| list.iter())
    }

    pub(crate) fn push(&mut self, custom: CustomPolicy<T>) {
        *self = self.iter().cloned().chain([custom]).collect();
    }
}

impl<T> FromIterator<CustomPolicy<T>> for CustomList<T> {
    fn from_iter<I: IntoIterator<Item = CustomPolicy<T>>>(policies: I) -> Self {
        Self(Some(policies.into_iter().collect::<Arc<[_]>>()).filter(|list| !list.is_empty()))
    }
}

impl<T> Default for CustomList<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Clone for CustomList<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Watched for CustomList<T> {
    fn members(&self, visit: &mut Visit<'_>) {
        self.iter().for_each(|custom| visit(&custom.name, &*custom.policy));
    }
}

impl<T> Admission<T> for CustomList<T> {
    type Permit = Permits;

    #[inline]
    fn admit(&self, request: &T) -> Decision<Permits> {
        self.0.as_ref().map_or(Decision::Skip, |list| admit_by_all(list, request))
    }

    fn add_route(&self, route: &str) {
        self.iter().for_each(|custom| custom.policy.add_route(route));
    }
}

fn admit_by_all<T>(list: &[CustomPolicy<T>], request: &T) -> Decision<Permits> {
    let (mut permits, mut waits) = (Vec::new(), Vec::new());
    for custom in list {
        match custom.policy.admit_boxed(request) {
            Decision::Admit(permit) => permits.push(permit),
            Decision::Wait(decision) => waits.push(decision),
            Decision::Refuse(refusal) => return Decision::Refuse(refusal),
            Decision::Skip => {}
        }
    }
    if waits.is_empty() {
        return Decision::Admit(Permits(permits));
    }
    Decision::Wait(Box::pin(async move {
        for decision in waits {
            permits.push(decision.await?);
        }
        Ok(Permits(permits))
    }))
}

/// A permit from each policy of a stage.
pub struct Permits(Vec<Box<dyn Permit>>);

impl std::fmt::Debug for Permits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Permits").field(&self.0.len()).finish()
    }
}

impl Permit for Permits {
    fn start(&mut self, upload: &mut dyn FnMut() -> Option<Upload>) {
        self.0.iter_mut().for_each(|permit| permit.start(upload));
    }

    fn quotas(&self) -> &[QuotaUsage] {
        self.0.iter().map(|permit| permit.quotas()).find(|all| !all.is_empty()).unwrap_or_default()
    }

    fn is_probe(&self) -> bool {
        self.0.iter().any(|permit| permit.is_probe())
    }

    fn cost_sink(&self) -> Option<Weak<dyn CostSink>> {
        self.0.iter().find_map(|permit| permit.cost_sink())
    }

    fn rejected(&mut self, why: &Rejection) {
        self.0.iter_mut().for_each(|permit| permit.rejected(why));
    }

    fn answered(&mut self, said: &dyn Fn() -> Option<Backpressure>) {
        self.0.iter_mut().for_each(|permit| permit.answered(said));
    }

    fn ended(&mut self, ending: &dyn Fn() -> Ending) {
        self.0.iter_mut().for_each(|permit| permit.ended(ending));
    }

    fn settle(&mut self, outcome: Outcome) {
        self.0.iter_mut().for_each(|permit| permit.settle(outcome));
    }

    fn body_follows(&mut self, head: Outcome) -> Watch {
        for mut done in self.0.extract_if(.., |permit| permit.body_follows(head) == Watch::Done) {
            done.settle(head);
        }
        if self.0.is_empty() { Watch::Done } else { Watch::Body }
    }

    fn outlasts_upgrade(&self) -> bool {
        self.0.iter().any(|permit| permit.outlasts_upgrade())
    }

    fn before_read(&mut self) -> Result<(), Rejection> {
        self.0.iter_mut().try_for_each(|permit| permit.before_read())
    }

    fn after_read(&mut self, read: Read, cx: &mut Context<'_>) -> Result<(), Rejection> {
        self.0.iter_mut().try_for_each(|permit| permit.after_read(read, cx))
    }
}
