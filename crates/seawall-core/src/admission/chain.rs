//! Several policies as one layer, so that a call is read once and has one future for all of them.

use super::{
    Admission, Decision, Refusal,
    held::{Held, Permits},
};
use crate::protocol::Subject;

/// Policies that are asked in turn: `()`, or a policy and the rest as `(policy, rest)`.
pub trait Chain<Req> {
    /// What a call holds of each.
    type Permits: Permits;

    /// Whether any of them is only [for reads](ForReads).
    fn minds_writes(&self) -> bool;

    /// Asks those that have not been asked, until one queues the call or refuses it.
    fn ask(&self, asking: &Asking<'_, Req>, permits: &mut Self::Permits) -> Verdict;
}

/// What the policies are told of a call.
pub struct Asking<'a, Req> {
    pub(super) request: &'a Req,
    pub(super) subject: &'a dyn Fn() -> Option<Subject>,
    pub(super) is_write: bool,
}

impl<Req> std::fmt::Debug for Asking<'_, Req> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Asking").finish_non_exhaustive()
    }
}

/// What a [`Chain`] has decided so far.
#[derive(Debug)]
pub enum Verdict {
    /// All have let the call through.
    Admitted,
    /// One has queued it, and those after that are still to be asked.
    Queued,
    /// One has refused it.
    Refused(Box<Refusal>),
}

impl<Req> Chain<Req> for () {
    type Permits = ();

    #[inline]
    fn minds_writes(&self) -> bool {
        false
    }

    #[inline]
    fn ask(&self, _: &Asking<'_, Req>, (): &mut ()) -> Verdict {
        Verdict::Admitted
    }
}

impl<Req, A: Admission<Req>, R: Chain<Req>> Chain<Req> for (A, R) {
    type Permits = Held<A::Permit, R::Permits>;

    #[inline]
    fn minds_writes(&self) -> bool {
        self.1.minds_writes()
    }

    #[inline]
    fn ask(&self, asking: &Asking<'_, Req>, held: &mut Self::Permits) -> Verdict {
        let (policy, rest) = self;
        if held.begin_asking() {
            match policy.admit_subject(asking.request, asking.subject) {
                Decision::Admit(permit) => held.admit(permit),
                Decision::Skip => {}
                Decision::Wait(decision) => {
                    held.queue(decision);
                    return Verdict::Queued;
                }
                Decision::Refuse(refusal) => return Verdict::Refused(Box::new(refusal)),
            }
        }
        held.with_rest(|permits| rest.ask(asking, permits))
    }
}

/// Policies, if there are any, that calls which may change something pass without being asked about.
#[derive(Clone, Debug)]
pub struct ForReads<R>(pub Option<R>);

impl<Req, R: Chain<Req>> Chain<Req> for ForReads<R> {
    type Permits = R::Permits;

    #[inline]
    fn minds_writes(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    fn ask(&self, asking: &Asking<'_, Req>, permits: &mut R::Permits) -> Verdict {
        match &self.0 {
            Some(policies) if !asking.is_write => policies.ask(asking, permits),
            _ => Verdict::Admitted,
        }
    }
}
