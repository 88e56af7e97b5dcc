//! The spans that layers make. `docs/tracing.md` lists them.

use seawall_core::{Outcome, Rejection, context::Attempt, protocol::Call};
use tracing::{Span, field::Empty};

/// A call to a cache's origin.
pub(crate) fn load(layer: &str) -> Span {
    tracing::debug_span!(target: "seawall", "load", seawall.layer = layer)
}

/// A load that no caller waits for. It may outlast the call that began it, so it only links to that.
pub(crate) fn refresh(layer: &str) -> Span {
    let span =
        tracing::debug_span!(target: "seawall", parent: None, "refresh", seawall.layer = layer);
    if !span.is_disabled() {
        span.follows_from(Span::current());
    }
    span
}

/// Scripts that are sent to Redis together.
#[cfg(feature = "redis")]
pub(crate) fn redis(script: &str) -> Span {
    tracing::debug_span!(
        target: "seawall",
        "redis",
        otel.kind = "client",
        db.system.name = "redis",
        db.operation.name = "EVALSHA",
        db.stored_procedure.name = script,
        otel.status_code = Empty,
        "error.type" = Empty,
    )
}

/// Marks a span as failed, for this cause if one is known.
pub(crate) fn fail(span: &Span, cause: Option<&'static str>) {
    // OpenTelemetry's word for an error of no known type.
    span.record("error.type", cause.unwrap_or("_OTHER"));
    span.record("otel.status_code", "ERROR");
}

/// The span of one attempt at a call. It is boxed, so that it adds one word to a future.
#[derive(Debug, Default)]
pub(crate) struct AttemptSpan(Option<Box<Span>>);

/// A span's name must be a literal. The fields are OpenTelemetry's.
macro_rules! attempt_span {
    ($name:literal, $attempt:expr) => {{
        let span = tracing::debug_span!(
            target: "seawall",
            $name,
            http.request.resend_count = Some(i64::from($attempt.number()) - 1).filter(|count| *count > 0),
            otel.status_code = Empty,
            "error.type" = Empty,
        );
        AttemptSpan((!span.is_disabled()).then(|| Box::new(span)))
    }};
}

impl AttemptSpan {
    #[inline]
    pub(crate) fn attempt(attempt: &Attempt) -> Self {
        attempt_span!("attempt", attempt)
    }

    pub(crate) fn hedge(attempt: &Attempt) -> Self {
        attempt_span!("hedge", attempt)
    }

    #[inline]
    pub(crate) fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.0.as_deref().map(Span::enter);
        work()
    }

    /// Ends it, with the attempt's result if that is a failure.
    #[inline]
    pub(crate) fn end<Res, Err>(&mut self, call: &impl Call<Res, Err>, result: &Result<Res, Err>) {
        let Some(span) = self.0.take() else { return };
        let rejection = call.rejection(result);
        if rejection.is_some() || call.judge(result) == Outcome::Failure {
            fail(&span, rejection.map(Rejection::as_str));
        }
    }
}
