use std::{sync::Arc, time::Duration};

use crate::{gate::Pass, protocol::Call};

/// How much of a quota is left, as told to callers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaUsage {
    /// The limiter's name, in printable ASCII.
    pub name: Arc<str>,
    /// How many tokens come in each period.
    pub count: u32,
    /// The period.
    pub period: Duration,
    /// How many tokens are there now.
    pub remaining: u32,
    /// How long until the bucket is full, or for a refused call until it could pass.
    pub reset: Duration,
}

/// What a call admitted by a limiter holds.
#[derive(Debug)]
pub struct Token(pub(super) Option<Box<QuotaUsage>>);

impl Pass for Token {
    #[inline]
    fn is_spent(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn finish<Res, Err>(
        this: &mut Option<Self>,
        call: &impl Call<Res, Err>,
        result: &mut Result<Res, Err>,
    ) {
        if let Some(Self(Some(usage))) = this {
            call.report_quota(result, usage);
        }
    }
}
